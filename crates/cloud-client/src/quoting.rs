const LONGEST: usize = 400;

/// A cloud's words, fit for one line of a log or an Event. Take secrets out first, since a cut can
/// leave half of one.
pub fn quotable(text: &str) -> String {
    text.chars().take(LONGEST).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
