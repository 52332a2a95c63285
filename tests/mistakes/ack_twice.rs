//~ borrow of moved value: `input`

fn keep(input: Unacked<String>, out: &mut Collector<usize>) {
    input.ack();
    out.emit(&input, 1);
}
