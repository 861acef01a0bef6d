//! The steps of ACME: the account, an order with its challenge, and the renewal window.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use instant_acme::{
    Account, AccountCredentials, AuthorizationStatus, ChallengeType, Error, ExternalAccountKey,
    Identifier, NewAccount, NewOrder, Order, OrderStatus, Problem,
};
use pollster::block_on;

use super::certificate::Issued;
use super::schedule::{Failure, FailureKind};
use super::state::{ACCOUNT, State};
use super::transport::Transport;
use crate::config::Authority;

/// How long the authority may take over a challenge, or over the certificate.
const PATIENCE: Duration = Duration::from_secs(120);
/// The library gives up after three rejected nonces in a row.
const NONCE_ROUNDS: usize = 8;
const READ_PAUSES: [u64; 3] = [1, 2, 4];

pub struct Session {
    account: Account,
    transport: Transport,
}

impl Session {
    /// Registers the account if there is none yet.
    pub fn open(authority: &Authority, state: &State) -> Result<Self, Failure> {
        let transport = Transport::new(authority);
        let builder = || Account::builder_with_http(Box::new(transport.clone()));
        let lock = state.lock(ACCOUNT, true)?;
        if let Some(credentials) = state.record::<AccountCredentials>(ACCOUNT)? {
            drop(lock);
            let account = block_on(builder().from_credentials(credentials))
                .map_err(|it| explain(it, &transport))?;
            return Ok(Self { account, transport });
        }
        let contact = authority.email.as_ref().map(|email| format!("mailto:{email}"));
        let contact = Vec::from_iter(contact.as_deref());
        let new = NewAccount {
            contact: &contact,
            terms_of_service_agreed: true,
            only_return_existing: false,
        };
        let binding =
            authority.binding.as_ref().map(|(id, key)| ExternalAccountKey::new(id.clone(), key));
        let create =
            || block_on(builder().create(&new, authority.directory.clone(), binding.as_ref()));
        let (account, credentials) = call(&transport, create)?;
        state.store_record(ACCOUNT, &credentials)?;
        Ok(Self { account, transport })
    }

    /// When the authority would like it renewed, and for how many seconds that holds (RFC 9773).
    pub fn window(&self, certificate: &Issued) -> Option<(RangeInclusive<u64>, u64)> {
        let (info, holds_for) = block_on(self.account.renewal_info(&certificate.id()?)).ok()?;
        let [start, end] = [info.suggested_window.start, info.suggested_window.end]
            .map(|it| it.unix_timestamp().max(0) as u64);
        (start <= end).then_some((start..=end, holds_for.as_secs()))
    }

    /// Returns the key and the chain, in PEM. `publish` gets the key authorization, and returns once it is served.
    pub fn order(
        &self,
        name: &str,
        replaced: Option<&Issued>,
        kind: &ChallengeType,
        mut publish: impl FnMut(&str) -> Result<(), Failure>,
    ) -> Result<String, Failure> {
        let (names, transport) = ([Identifier::Dns(name.into())], &self.transport);
        let place =
            |order: NewOrder<'_>| call(transport, || block_on(self.account.new_order(&order)));
        // An earlier order may have claimed to replace it, or the authority may not know of that.
        let mut order =
            match replaced.and_then(Issued::id).map(|id| place(NewOrder::new(&names).replaces(id)))
            {
                // After an outage it is claimed again, since that exempts a renewal from rate limits.
                Some(Err(failure))
                    if failure.retry_after.is_none()
                        && (failure.kind != FailureKind::Outage
                            || failure.reason.contains("replaces")) =>
                {
                    place(NewOrder::new(&names))?
                }
                Some(placed) => placed?,
                None => place(NewOrder::new(&names))?,
            };
        if let Some(key_authorization) =
            read(transport, || block_on(accept(&mut order, kind, false)))?
        {
            publish(&key_authorization)?;
            call(transport, || block_on(accept(&mut order, kind, true)))?;
        }
        if self.wait(&mut order, OrderStatus::Pending)? != OrderStatus::Ready {
            let error = read(transport, || block_on(refusal(&mut order)))?;
            return Err(Failure { kind: FailureKind::Challenge, ..explain(error, transport) });
        }
        let key = call(transport, || block_on(order.finalize()))?;
        let chain = self.wait(&mut order, OrderStatus::Processing).and_then(|_| {
            read(transport, || block_on(order.certificate())?.ok_or(Error::Timeout(None)))
        });
        Ok(key + &chain.map_err(Failure::after_issuance)?)
    }

    /// Polls for as long as the order has this status.
    fn wait(&self, order: &mut Order, status: OrderStatus) -> Result<OrderStatus, Failure> {
        let (deadline, mut pause) = (Instant::now() + PATIENCE, Duration::from_millis(250));
        while order.state().status == status {
            let wait = self.transport.retry_after().unwrap_or(pause).max(pause);
            if wait > deadline.saturating_duration_since(Instant::now()) {
                return Err(explain(Error::Timeout(None), &self.transport));
            }
            std::thread::sleep(wait);
            pause = (2 * pause).min(Duration::from_secs(5));
            read(&self.transport, || block_on(order.refresh()).map(drop))?;
        }
        Ok(order.state().status)
    }
}

/// The key authorization of the order's challenge, if it needs one. With `is_ready`, the authority is told to check it.
async fn accept(
    order: &mut Order,
    kind: &ChallengeType,
    is_ready: bool,
) -> Result<Option<String>, Error> {
    let mut authorizations = order.authorizations();
    let mut authorization =
        authorizations.next().await.ok_or(Error::Str("the order has no authorization"))??;
    if authorization.status != AuthorizationStatus::Pending {
        return Ok(None);
    }
    let mut challenge = authorization
        .challenge(kind.clone())
        .ok_or(Error::Unsupported("this kind of challenge"))?;
    if is_ready {
        challenge.set_ready().await?;
    }
    Ok(Some(challenge.key_authorization().as_str().to_owned()))
}

/// Why an order became invalid. Its challenge knows best.
async fn refusal(order: &mut Order) -> Result<Error, Error> {
    let (of_order, mut authorizations) = (order.state().error.clone(), order.authorizations());
    let mut authorization =
        authorizations.next().await.ok_or(Error::Str("the order has no authorization"))??;
    let of_challenge =
        authorization.refresh().await?.challenges.iter().find_map(|it| it.error.clone());
    Ok(of_challenge.or(of_order).map_or(Error::Str("the order became invalid"), Error::Api))
}

/// A request with a rejected nonce has had no effect, so it is safe to repeat (RFC 8555 §6.5).
fn call<T>(
    transport: &Transport,
    mut request: impl FnMut() -> Result<T, Error>,
) -> Result<T, Failure> {
    for _ in 1..NONCE_ROUNDS {
        match request() {
            Err(Error::Api(problem)) if kind(&problem) == "badNonce" => {}
            outcome => return outcome.map_err(|error| explain(error, transport)),
        }
    }
    request().map_err(|error| explain(error, transport))
}

/// For a request that changes nothing. A network may drop it, and an authority's replica may not know the order yet.
fn read<T>(
    transport: &Transport,
    mut request: impl FnMut() -> Result<T, Error>,
) -> Result<T, Failure> {
    for seconds in READ_PAUSES {
        match call(transport, &mut request) {
            Err(failure)
                if failure.retry_after.is_none() && failure.kind != FailureKind::Challenge =>
            {
                std::thread::sleep(Duration::from_secs(seconds));
            }
            outcome => return outcome,
        }
    }
    call(transport, request)
}

fn kind(problem: &Problem) -> &str {
    problem.r#type.as_deref().unwrap_or_default().trim_start_matches("urn:ietf:params:acme:error:")
}

fn explain(error: Error, transport: &Transport) -> Failure {
    let retry_after = transport.retry_after().map(|wait| wait.as_secs());
    let (reason, kind) = match &error {
        Error::Api(problem) => {
            let cause = match kind(problem) {
                "connection" => "ports 443 and 80 are likely shut, or lead to another machine",
                "dns" => "the name likely has no A or AAAA record",
                "unauthorized" | "tls" | "incorrectResponse" => {
                    "the name likely leads to another server, a shut port or a proxy that ends TLS"
                }
                "caa" => "the domain's CAA record forbids this authority",
                "rateLimited" => {
                    "too many orders were placed, as happens when --state-dir is not kept"
                }
                "externalAccountRequired" => "set --acme-eab-kid and --acme-eab-key",
                "invalidContact" | "unsupportedContact" => "check --acme-email",
                "accountDoesNotExist" => "delete _account.json in --state-dir to register anew",
                "rejectedIdentifier" => "this authority does not certify the name",
                _ => "the fault may be the authority's",
            };
            let detail = problem.detail.as_deref().unwrap_or_default();
            let is_outage = matches!(kind(problem), "badNonce" | "serverInternal");
            (
                format!("the authority says {}: {detail:.500}; {cause}", kind(problem)),
                if is_outage { FailureKind::Outage } else { FailureKind::Refusal },
            )
        }
        Error::Other(error) => (
            format!(
                "cannot reach the authority: {error}; check the network, --acme-directory and --acme-ca-file"
            ),
            FailureKind::Outage,
        ),
        Error::Unsupported(_) => (error.to_string(), FailureKind::Challenge),
        _ => (format!("the authority's answer is of no use: {error}"), FailureKind::Outage),
    };
    Failure { reason: reason.replace(char::is_control, " "), kind, retry_after }
}
