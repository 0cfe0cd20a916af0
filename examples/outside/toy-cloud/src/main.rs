fn main() -> std::process::ExitCode {
    controller_kit::main::<lb_controller::LbController>(toy_cloud::connect)
}
