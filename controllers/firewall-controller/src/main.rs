fn main() -> std::process::ExitCode {
    controller_kit::main::<firewall_controller::FirewallController>(providers::connect)
}
