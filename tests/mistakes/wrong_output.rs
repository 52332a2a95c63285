//~ expected `u64`, found `&str`

const LATE: Output<u64> = Output::new("late");

fn emit(out: &mut Emitter<String>) {
    out.emit_to(LATE, "soon");
}
