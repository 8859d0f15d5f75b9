fn main() -> std::process::ExitCode {
    toposched::main()
}
