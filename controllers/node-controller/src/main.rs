fn main() -> std::process::ExitCode {
    controller_kit::main::<node_controller::NodeController>(providers::connect)
}
