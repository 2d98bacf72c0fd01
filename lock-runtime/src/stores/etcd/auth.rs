//! Logging in, and keeping a valid token on one connection.
//!
//! A token ends when its time is up, when the member restarts, and when the password changes.

use std::sync::Arc;
use std::time::Duration;

use etcd_client::{AuthClient, Client, ConnectOptions, Error};
use parking_lot::Mutex;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::{HeaderValue, Request, Response};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};

use super::error::{Fault, Rejection};
use crate::connect::backoff::Backoff;
use crate::connect::dial::SharedDial;
use crate::connect::login::{Login, LoginSource};
use crate::contract::{Context, Failure, StoreError, timeouts};

/// A connection on which each request carries the present token.
pub(super) type Channel = BoxCloneSyncService<Request<Body>, Response<Body>, Status>;

/// A user's name and password.
pub(super) type User = (String, String);

/// The source of one client's logins.
pub(super) struct Logins {
    source: LoginSource,
    limit: Duration,
}

/// The clients for one connection, whose requests carry the token of its latest login.
pub(super) struct Authenticated {
    pub client: Client,
    pub channel: Channel,
    logins: Arc<Logins>,
    /// Its requests carry no token. etcd would refuse a login that came with an invalid one.
    login_client: AuthClient,
    token: Arc<Mutex<Token>>,
    renewal: SharedDial,
    backoff: Backoff,
}

#[derive(Default)]
struct Token {
    value: Option<HeaderValue>,
    /// Counts the logins on this connection.
    number: u64,
}

impl Logins {
    pub(super) fn new(source: LoginSource, context: &Context) -> Result<Self, StoreError> {
        match &source {
            LoginSource::Fixed(login) => drop(user_of(login.clone())?),
            LoginSource::File { user: None, .. } => return Err(half_a_login()),
            LoginSource::File { .. } | LoginSource::Callback(_) => {}
        }
        Ok(Self {
            source,
            limit: timeouts::dial_limit(context.timeout),
        })
    }

    pub(super) async fn fetch(&self) -> Result<Option<User>, StoreError> {
        let login = self.source.fetch_within(self.limit).await;
        login.and_then(user_of).map_err(StoreError::at_login)
    }
}

impl Authenticated {
    pub(super) async fn open(
        connection: tonic::transport::Channel,
        logins: Arc<Logins>,
        user: Option<User>,
    ) -> Result<Arc<Self>, StoreError> {
        let options = Some(ConnectOptions::new().with_require_leader(true));
        let plain = Client::from_channel(etcd_client::Channel::Tonic(connection.clone()), options);
        let token = Arc::<Mutex<Token>>::default();
        let present = token.clone();
        let add_headers = move |mut request: Request<Body>| {
            let headers = request.headers_mut();
            // A member without a leader then refuses the request at once, and ends its streams.
            headers.insert("hasleader", HeaderValue::from_static("true"));
            if let Some(token) = present.lock().value.clone() {
                headers.insert("token", token);
            }
            request
        };
        let status = |error| Status::from_error(Box::new(error));
        let channel = Channel::new(connection.map_request(add_headers).map_err(status));
        let boxed = BoxCloneSyncService::new(channel.clone().map_err(BoxError::from));
        let client = Client::from_channel(etcd_client::Channel::Custom(boxed), None);
        let this = Self {
            client: client.await?,
            channel,
            logins,
            login_client: plain.await?.auth_client(),
            token,
            renewal: SharedDial::default(),
            backoff: Backoff::default(),
        };
        this.log_in(user).await?;
        Ok(Arc::new(this))
    }

    /// Makes a request. If etcd refuses its token, it logs in again and repeats it once.
    pub(super) async fn call<T, F>(self: &Arc<Self>, request: impl Fn() -> F) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let used = self.token.lock().number;
        match request().await.map_err(Fault::from) {
            Err(fault) if fault.rejection == Some(Rejection::NeedsLogin) => {}
            outcome => return outcome,
        }
        let newer = || (self.token.lock().number != used).then_some(());
        let renew = || self.clone().log_in_again();
        let renewed = self.renewal.get(newer, renew).await;
        renewed.map_err(|error| Fault {
            rejection: Some(Rejection::NeedsLogin),
            error,
        })?;
        Ok(request().await?)
    }

    async fn log_in_again(self: Arc<Self>) -> Result<(), StoreError> {
        let attempt = async {
            let user = self.logins.fetch().await?;
            timeouts::within(self.logins.limit, self.log_in(user)).await
        };
        self.backoff.run(attempt).await
    }

    async fn log_in(&self, user: Option<User>) -> Result<(), StoreError> {
        let mut value = None;
        if let Some((name, password)) = user {
            let answer = self.login_client.clone().authenticate(name, password).await;
            let answer = answer.map_err(|error| StoreError::from(error).at_login())?;
            let mut token = HeaderValue::from_str(answer.token())
                .map_err(|_| StoreError::new(Failure::NotApplied, "etcd gave a malformed token"))?;
            token.set_sensitive(true);
            value = Some(token);
        }
        let mut token = self.token.lock();
        (token.value, token.number) = (value, token.number + 1);
        Ok(())
    }
}

fn user_of(login: Login) -> Result<Option<User>, StoreError> {
    match (login.user, login.password) {
        (Some(user), Some(password)) => Ok(Some((user, password))),
        (None, None) => Ok(None),
        _ => Err(half_a_login()),
    }
}

fn half_a_login() -> StoreError {
    StoreError::config("etcd needs both a user and a password, as in etcd://user:password@host")
}
