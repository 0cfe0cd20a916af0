//! Fills a fresh account from a stored sample.

use serde_json::Value;

use super::Alibaba;

/// More IDs and addresses than a sample holds, so that none of its own is handed out again.
const USED: usize = 100;

impl Alibaba {
    /// Like [`seed`](Self::seed), for resources that another run of the simulator made.
    pub fn restore(&self, sample: &Value) {
        self.seed(sample);
        let account = &mut self.cloud.lock().ours;
        for _ in 0..USED {
            account.new_id("");
            account.new_address(true, false);
        }
    }
}
