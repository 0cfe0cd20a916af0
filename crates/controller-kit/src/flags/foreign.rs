//! Flags that belong to another program, and are accepted with a notice.

use std::ffi::OsString;

/// Splits the arguments into those for `command` and the names of the `ignored` flags among them.
/// [`Identity::ignoring`](crate::Identity::ignoring) gives the form of that list.
pub(crate) fn set_aside_foreign(
    command: &clap::Command,
    ignored: &[&'static str],
    arguments: impl IntoIterator<Item = OsString>,
) -> (Vec<OsString>, Vec<&'static str>) {
    let (mut own, mut foreign) = (Vec::new(), Vec::new());
    let mut arguments = arguments.into_iter();
    while let Some(argument) = arguments.next() {
        let flag = argument.to_str().and_then(|text| text.strip_prefix("--")).unwrap_or_default();
        let name = flag.split('=').next().unwrap_or_default();
        let is_own = command.get_arguments().any(|known| known.get_long() == Some(name));
        match ignored.iter().find(|known| known.trim_end_matches('=') == name && !is_own) {
            Some(known) => {
                // Go's boolean flags take a value only after `=`.
                if known.ends_with('=') && !flag.contains('=') {
                    arguments.next();
                }
                foreign.push(known.trim_end_matches('='));
            }
            None => own.push(argument),
        }
    }
    (own, foreign)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_out_foreign_flags_with_their_values() {
        let command = clap::Command::new("x").arg(clap::Arg::new("drift").long("drift"));
        let typed = "x --cluster-cidr 10.0.0.0/8 --profiling --drift report --secure-port=0 --typo";
        let ignored = ["cluster-cidr=", "drift=", "profiling", "secure-port="];
        let (own, foreign) =
            set_aside_foreign(&command, &ignored, typed.split(' ').map(OsString::from));
        assert_eq!(own, ["x", "--drift", "report", "--typo"]);
        assert_eq!(foreign, ["cluster-cidr", "profiling", "secure-port"]);
    }
}
