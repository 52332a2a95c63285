//! The `topology` program. All of its logic is in the library, starting at `app::cli`.

/// mimalloc also replaces `malloc` for librdkafka, which allocates for every message.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    rainband::topology_main()
}
