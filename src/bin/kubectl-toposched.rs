//! The same program under the name that makes it a kubectl plugin.

fn main() -> std::process::ExitCode {
    toposched::main()
}
