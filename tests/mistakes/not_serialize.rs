//~ Serialize

struct Click;

fn wire(clicks: Stream<Click>, settings: Section) {
    clicks.sink("files", FileBolt::new(settings));
}
