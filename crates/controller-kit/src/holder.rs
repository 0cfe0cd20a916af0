//! A Lease's holder is `host_controller_uuid` if it is one of ours, and `host_uuid` by client-go.

pub(crate) fn identity(controller: &str) -> String {
    let host = std::env::var("HOSTNAME")
        .or_else(|_| std::fs::read_to_string("/proc/sys/kernel/hostname"))
        .unwrap_or_else(|_| "hawser".to_owned());
    format!("{}_{controller}_{}", host.trim(), uuid::Uuid::new_v4())
}

pub(crate) fn is_sibling(holder: &str) -> bool {
    matches!(Vec::from_iter(holder.split('_'))[..], [_, name, _] if name.ends_with("-controller"))
}
