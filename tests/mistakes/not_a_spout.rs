//~ is not a spout
//~ use `KafkaSpout`

fn wire(t: &Builder, settings: Section) {
    t.spout("kafka", settings);
}
