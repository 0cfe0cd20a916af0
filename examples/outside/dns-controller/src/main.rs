fn main() -> std::process::ExitCode {
    controller_kit::main::<dns_controller::DnsController>(toy_cloud::connect)
}
