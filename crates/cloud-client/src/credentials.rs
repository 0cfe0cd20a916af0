//! The keys that sign requests, kept fresh. Signing must not wait, so each call refreshes them
//! before it enters the stack.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use provider_sdk::{CloudError, ErrorKind, error_chain};
use secrecy::{ExposeSecret, SecretString};
use tokio::time::Instant;

/// The least time between two reads of a source, so that a broken one is not hammered.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

/// Where keys come from. No error may quote what it holds.
#[async_trait]
pub trait KeySource: Send + Sync + 'static {
    /// It completes "credentials come from".
    fn name(&self) -> &'static str;
    /// The longest that keys are used without another read. It counts as a second at least.
    fn period(&self) -> Duration;
    async fn read(&self) -> Result<Keys, CloudError>;
}

pub struct Keys {
    pub id: SecretString,
    pub secret: SecretString,
    pub token: Option<SecretString>,
    pub expires: Option<Timestamp>,
}

impl Keys {
    /// Text that can be a key or a token, and so can go into a header.
    pub fn part(text: &str) -> Option<SecretString> {
        let text = text.trim();
        (!text.is_empty() && text.chars().all(|c| c.is_ascii_graphic())).then(|| text.into())
    }

    /// A cloud's message without the keys that it may quote.
    pub fn redact(&self, message: &str) -> String {
        let secrets = self.token.iter().chain([&self.secret, &self.id]);
        secrets.fold(message.to_owned(), |text, it| text.replace(it.expose_secret(), "***"))
    }

    /// `None` for keys that do not expire.
    fn life_left(&self) -> Option<Duration> {
        Some(self.expires?.duration_since(provider_sdk::now()).try_into().unwrap_or_default())
    }

    fn have_expired(&self) -> bool {
        self.life_left() == Some(Duration::ZERO)
    }
}

/// The keys of one source, which is kept to: falling back to another could change the account.
pub struct Credentials {
    source: Box<dyn KeySource>,
    state: Mutex<State>,
    /// Held while the source is read, so that there is one read at a time.
    refreshing: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    keys: Option<Arc<Keys>>,
    /// Why the last read failed, if it did.
    failure: Option<CloudError>,
    /// When the last read ended, and how long until the next.
    schedule: Option<(Instant, Duration)>,
}

impl Credentials {
    pub fn new(source: impl KeySource) -> Self {
        tracing::info!("credentials come from {}", source.name());
        let source = Box::new(source);
        Self { source, state: Mutex::default(), refreshing: tokio::sync::Mutex::default() }
    }

    /// The keys at hand. It does not wait.
    pub fn current(&self) -> Result<Arc<Keys>, CloudError> {
        let state = self.state.lock();
        state.keys.clone().filter(|keys| !keys.have_expired()).ok_or_else(|| {
            let message = format!("there are no valid credentials from {}", self.source.name());
            let error = CloudError::new(ErrorKind::Denied, message);
            state.failure.iter().fold(error, |error, cause| error.with_source(cause.clone()))
        })
    }

    /// Reads the source if that is due. If it fails, the last keys serve until they expire.
    pub async fn refresh(&self) -> Result<(), CloudError> {
        if self.is_due() {
            // While the old keys work, only one caller waits for the new.
            let guard = match self.current() {
                Ok(_) => self.refreshing.try_lock().ok(),
                Err(_) => Some(self.refreshing.lock().await),
            };
            if guard.is_some() && self.is_due() {
                let read = self.source.read().await;
                self.store(read);
            }
        }
        self.current().map(drop)
    }

    /// Brings the next read forward, after the cloud has refused the keys.
    pub fn doubt(&self) {
        if let Some((_, pause)) = &mut self.state.lock().schedule {
            *pause = SHORTEST_PAUSE;
        }
    }

    fn is_due(&self) -> bool {
        self.state.lock().schedule.is_none_or(|(read_at, pause)| read_at.elapsed() >= pause)
    }

    fn store(&self, read: Result<Keys, CloudError>) {
        let read = read.and_then(|keys| match keys.expires.filter(|_| keys.have_expired()) {
            Some(at) => Err(CloudError::new(ErrorKind::Denied, format!("they expired at {at}"))),
            None => Ok(keys),
        });
        let mut state = self.state.lock();
        let longest = match read {
            Ok(keys) => {
                if state.failure.take().is_some() {
                    tracing::info!("the credentials can be read again");
                }
                state.keys = Some(Arc::new(keys));
                self.source.period()
            }
            Err(error) => {
                if state.failure.as_ref().is_none_or(|last| last.summary() != error.summary()) {
                    let (source, error) = (self.source.name(), error_chain(&error));
                    tracing::warn!(error, "cannot refresh the credentials from {source}");
                }
                state.failure = Some(error);
                self.source.period() / 20
            }
        };
        let life = state.keys.as_ref().map_or(Some(Duration::ZERO), |keys| keys.life_left());
        let pause = life.map_or(longest, |life| longest.min(life / 2)).max(SHORTEST_PAUSE);
        state.schedule = Some((Instant::now(), pause));
    }
}
