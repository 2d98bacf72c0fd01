//! How a script's reply becomes the outcomes of its requests. `header.lua` describes the reply.

use redis::Value;

use super::entry::TakenLock;
use super::error_reply::ErrorReply;
use super::script::{Action, Op, Outcome};
use crate::contract::StoreError;

pub(super) type Outcomes = Vec<Result<Outcome, StoreError>>;

/// The outcome of each request, in order. It passes `wake` the id of each owner whose turn has come,
/// and has `explain` turn the error that one request has met into ours. It gives `None` if the
/// reply makes no sense.
pub(super) fn decode(
    ops: &[&Op],
    reply: &Value,
    wake: impl Fn(&[u8]),
    explain: impl Fn(&Op, ErrorReply<'_>) -> StoreError,
) -> Option<Outcomes> {
    let [Value::Int(first), Value::Int(second), unusual @ ..] = reply.as_sequence()? else {
        return None;
    };
    let (first, second) = (u64::try_from(*first).ok()?, u32::try_from(*second).ok()?);
    let usual = |op: &&Op| match op.action {
        Action::Acquire { tokens, .. } => Outcome::Granted {
            token: first,
            tokens: tokens.min(second),
        },
        _ => Outcome::Done,
    };
    let mut outcomes: Outcomes = ops.iter().map(usual).map(Ok).collect();
    for entry in unusual {
        let [
            Value::Int(index),
            Value::Int(outcome),
            Value::Int(number),
            text,
        ] = entry.as_sequence()?
        else {
            return None;
        };
        let index = usize::try_from(*index).ok()?.checked_sub(1);
        match (index, text) {
            (None, Value::BulkString(owner)) => wake(owner),
            (Some(index), Value::BulkString(text)) => {
                let number = u64::try_from(*number).ok();
                *outcomes.get_mut(index)? = Ok(read_outcome(*outcome, number, text, first)?);
            }
            (Some(index), Value::ServerError(error)) => {
                outcomes[index] = Err(explain(ops.get(index)?, ErrorReply::of(error)));
            }
            _ => return None,
        }
    }
    Some(outcomes)
}

fn read_outcome(code: i64, number: Option<u64>, text: &[u8], server_time: u64) -> Option<Outcome> {
    Some(match code {
        0 => Outcome::NotOwner,
        1 => Outcome::Granted {
            token: number?,
            tokens: 1,
        },
        2 | 4 => Outcome::Taken(Box::new(TakenLock {
            gave_new_place: code == 4,
            ..TakenLock::read(number, &String::from_utf8_lossy(text), server_time)
        })),
        3 => Outcome::Reserved {
            offer: number?,
            server_time,
        },
        _ => return None,
    })
}
