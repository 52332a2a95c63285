//~ expected `Stream<'_, String>`, found `Stream<'_, u64>`

fn wire(words: Stream<String>, numbers: Stream<u64>) {
    words.merge(numbers);
}
