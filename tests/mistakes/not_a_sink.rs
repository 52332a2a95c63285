//~ `Split` is not a sink for a stream of

struct Split;

impl Bolt<String> for Split {
    type Out = ();

    fn process(&mut self, _: Tuple<String>, _: &mut Emitter<()>) -> Result<()> {
        Ok(())
    }
}

fn wire(lines: Stream<String>) {
    lines.sink("split", Split);
}
