//! The `larch` binary.

fn main() -> std::process::ExitCode {
    larch::run()
}
