//~ wrap the `Split` in a closure with no arguments

struct Split;

impl Bolt<String> for Split {
    type Out = ();

    fn process(&mut self, _: Tuple<String>, _: &mut Emitter<()>) -> Result<()> {
        Ok(())
    }
}

fn wire(lines: Stream<String>) {
    lines.bolt("split", Split);
}
