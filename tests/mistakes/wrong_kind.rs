//~ `Count` is not a basic bolt for a stream of
//~ other kinds of bolt are added with `.stateful_bolt`

struct Count;

impl StatefulBolt<String> for Count {
    type Key = String;
    type Value = u64;
    type Out = ();

    fn process(&mut self, _: Tuple<String>, _: &mut State<String, u64>, _: &mut Emitter<()>) -> Result<()> {
        Ok(())
    }
}

fn wire(words: Stream<String>) {
    words.bolt("count", || Count);
}
