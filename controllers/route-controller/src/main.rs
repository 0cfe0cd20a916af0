fn main() -> std::process::ExitCode {
    controller_kit::main::<route_controller::RouteController>(providers::connect)
}
