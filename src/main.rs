/// It keeps the nodes close together in memory, which a pass over thousands of them feels.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    toposched::main()
}
