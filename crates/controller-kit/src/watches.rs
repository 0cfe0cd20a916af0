//! Ends the open watches on request. Their watchers then resume on new connections.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures::{StreamExt, future::BoxFuture, stream::BoxStream};
use http::{Request, Response};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::body::{Body, Frame};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tower::{BoxError, Service};

type Frames = BoxStream<'static, Result<Frame<Bytes>, BoxError>>;

#[derive(Clone, Default)]
pub(crate) struct Watches(Arc<Mutex<CancellationToken>>);

impl Watches {
    pub(crate) fn restart(&self) {
        std::mem::take(&mut *self.0.lock()).cancel();
    }

    fn track<B>(&self, is_watch: bool, reply: Response<B>) -> Response<StreamBody<Frames>>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let end = if is_watch { self.0.lock().clone() } else { CancellationToken::new() };
        reply.map(|body| {
            let frames = BodyStream::new(body.map_err(Into::into));
            StreamBody::new(frames.take_until(end.cancelled_owned()).boxed())
        })
    }
}

/// Lets [`Watches::restart`] end the watches that pass through.
pub(crate) struct Tracked<S>(pub(crate) S, pub(crate) Watches);

impl<S, R, B> Service<Request<R>> for Tracked<S>
where
    S: Service<Request<R>, Response = Response<B>, Future: Send + 'static>,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<StreamBody<Frames>>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Self::Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: Request<R>) -> Self::Future {
        let is_watch = request.uri().query().is_some_and(|it| it.contains("watch=true"));
        let (reply, watches) = (self.0.call(request), self.1.clone());
        Box::pin(async move { Ok(watches.track(is_watch, reply.await?)) })
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, stream};

    use super::*;

    #[test]
    fn a_restart_ends_the_watches_that_were_open_and_nothing_else() {
        let watches = Watches::default();
        let open = |is_watch| {
            let silence = stream::pending::<Result<Frame<Bytes>, BoxError>>();
            watches.track(is_watch, Response::new(StreamBody::new(silence))).into_body()
        };
        let (watch, list) = (open(true), open(false));
        watches.restart();
        let has_ended = [watch, list, open(true)].map(|mut it| it.frame().now_or_never().is_some());
        assert_eq!(has_ended, [true, false, false]);
    }
}
