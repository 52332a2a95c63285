//~ a stateful bolt, an async bolt or a sink cannot follow a grouping
//~ state belongs to a partition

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
    words.fields(4, |word| word).stateful_bolt("count", || Count);
}
