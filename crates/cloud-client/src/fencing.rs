use std::{future::poll_fn, pin::pin, task::Poll};

use provider_sdk::Fence;

/// Drives `write` only while the fence is open, and gives `None` if it shuts first.
///
/// One check before the call is not enough: a request leaves only once it has a connection, and a
/// slow handshake or a frozen process can put that after the Lease has expired.
pub async fn while_open<T>(fence: &Fence, write: impl Future<Output = T>) -> Option<T> {
    let mut write = pin!(write);
    poll_fn(|context| match fence.allows_writes() {
        true => write.as_mut().poll(context).map(Some),
        false => Poll::Ready(None),
    })
    .await
}
