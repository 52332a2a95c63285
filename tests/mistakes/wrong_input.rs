//~ `Count` is not a stateful bolt for a stream of `u64`

struct Count;

impl StatefulBolt<String> for Count {
    type Key = String;
    type Value = u64;
    type Out = ();

    fn process(&mut self, _: Tuple<String>, _: &mut State<String, u64>, _: &mut Emitter<()>) -> Result<()> {
        Ok(())
    }
}

fn wire(numbers: Stream<u64>) {
    numbers.stateful_bolt("count", || Count);
}
