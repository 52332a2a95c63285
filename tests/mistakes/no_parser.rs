//~ `Split` is not a basic bolt for a stream of `rainband::Message`
//~ put `ParseText` or `ParseJson` before your own bolts

struct Split;

impl Bolt<String> for Split {
    type Out = ();

    fn process(&mut self, _: Tuple<String>, _: &mut Emitter<()>) -> Result<()> {
        Ok(())
    }
}

fn wire(messages: Stream<Message>) {
    messages.bolt("split", || Split);
}
