//! The cases of the admission rule. Every implementation of the rule is tested against them.
//!
//! The crate of the Redis and SQL tests includes this file with `#[path]`, so it imports nothing.

/// A state of one key, and what an acquire by one owner, the asker, must get in it.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub asks: Asks,
    /// In the order of their grants.
    pub stored: &'static [Stored],
    /// The key's queue, the oldest place first.
    pub queue: &'static [Waiter],
    pub outcome: Outcome,
}

/// The mode of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Asks {
    Exclusive,
    Shared,
    /// With its limit and its weight.
    Limited(u32, u32),
}

/// What the store has on record about one holder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stored {
    Held(Who, Asks),
    /// The lease has ended, and there was no release.
    Expired(Who, Asks),
    /// Released, but kept for `min_hold`.
    Kept(Who, Asks),
    /// A value in an unknown format.
    Foreign,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Who {
    Asker,
    /// An owner of another client.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waiter {
    Asker,
    /// An owner of another client, which keeps its place alive.
    Live(Asks),
    /// An owner of another client, which has been silent for longer than a place lasts.
    Dead(Asks),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// A grant, with a token above all earlier ones.
    NewGrant,
    /// The grant that the asker has already, with the same token.
    SameGrant,
    Refused,
}

pub const CASES: &[Case] = {
    use Outcome::{NewGrant, Refused, SameGrant};
    use Stored::{Expired, Foreign, Held, Kept};
    use Waiter::{Asker, Dead, Live};
    use Who::Other;

    const X: Asks = Asks::Exclusive;
    const S: Asks = Asks::Shared;
    const OF_2: Asks = Asks::Limited(2, 1);
    const OF_3: Asks = Asks::Limited(3, 1);
    const TWO_OF_3: Asks = Asks::Limited(3, 2);
    const ME: Who = Who::Asker;

    const fn case(
        asks: Asks,
        stored: &'static [Stored],
        queue: &'static [Waiter],
        outcome: Outcome,
    ) -> Case {
        Case {
            asks,
            stored,
            queue,
            outcome,
        }
    }

    &[
        // A free key goes to the first live waiter, or to anyone if there is none.
        case(X, &[], &[], NewGrant),
        case(X, &[], &[Asker], NewGrant),
        case(X, &[], &[Asker, Live(X)], NewGrant),
        case(X, &[], &[Live(X)], Refused),
        case(X, &[], &[Live(X), Asker], Refused),
        // Dead waiters don't count, and don't hide a live one.
        case(X, &[], &[Dead(X)], NewGrant),
        case(X, &[], &[Dead(X), Dead(X), Asker, Live(X)], NewGrant),
        case(X, &[], &[Dead(X), Live(X)], Refused),
        case(X, &[], &[Dead(X), Live(X), Asker], Refused),
        case(X, &[], &[Live(X), Dead(X), Asker], Refused),
        // An exclusive holder keeps out everyone else.
        case(X, &[Held(Other, X)], &[], Refused),
        case(X, &[Held(Other, X)], &[Asker], Refused),
        case(X, &[Held(Other, X)], &[Dead(X), Asker], Refused),
        case(X, &[Held(Other, X)], &[Live(X), Asker], Refused),
        case(S, &[Held(Other, X)], &[], Refused),
        case(OF_3, &[Held(Other, X)], &[Asker], Refused),
        // A holder whose answer was lost asks again, whoever has queued since.
        case(X, &[Held(ME, X)], &[], SameGrant),
        case(X, &[Held(ME, X)], &[Live(X)], SameGrant),
        case(S, &[Held(ME, S)], &[Live(X)], SameGrant),
        case(S, &[Held(Other, S), Held(ME, S)], &[], SameGrant),
        case(OF_2, &[Held(Other, S), Held(ME, OF_2)], &[], SameGrant),
        // An expired lease counts for nothing, even for its own owner.
        case(X, &[Expired(Other, X)], &[], NewGrant),
        case(X, &[Expired(Other, X)], &[Asker, Live(X)], NewGrant),
        case(X, &[Expired(Other, X)], &[Dead(X), Asker], NewGrant),
        case(X, &[Expired(Other, X)], &[Live(X), Asker], Refused),
        case(X, &[Expired(ME, X)], &[], NewGrant),
        case(X, &[Expired(ME, X)], &[Live(X)], Refused),
        case(X, &[Expired(Other, S), Expired(Other, S)], &[], NewGrant),
        case(S, &[Expired(Other, X)], &[], NewGrant),
        case(S, &[Held(Other, S), Expired(ME, S)], &[], NewGrant),
        case(S, &[Held(Other, S), Expired(ME, S)], &[Live(X)], Refused),
        // A live holder keeps neither the weight nor the limit of a dead one.
        case(OF_2, &[Held(Other, S), Expired(Other, S)], &[], NewGrant),
        case(
            TWO_OF_3,
            &[Held(Other, S), Expired(Other, OF_2)],
            &[],
            NewGrant,
        ),
        // `min_hold` keeps its room, even from a late copy of the former holder's acquire.
        case(X, &[Kept(Other, X)], &[], Refused),
        case(X, &[Kept(Other, X)], &[Asker], Refused),
        case(X, &[Kept(ME, X)], &[], Refused),
        case(X, &[Kept(Other, S)], &[], Refused),
        case(S, &[Kept(Other, X)], &[], Refused),
        case(S, &[Kept(Other, S)], &[], NewGrant),
        case(OF_2, &[Kept(Other, OF_2), Held(Other, OF_2)], &[], Refused),
        case(OF_2, &[Kept(ME, OF_2), Held(Other, OF_2)], &[], Refused),
        // A value that we can't read may be a newer version's lock.
        case(X, &[Foreign], &[], Refused),
        case(X, &[Foreign], &[Asker], Refused),
        case(S, &[Foreign], &[], Refused),
        // Readers hold together, and keep a writer out.
        case(S, &[], &[], NewGrant),
        case(S, &[Held(Other, S)], &[], NewGrant),
        case(S, &[Held(Other, S), Held(Other, S)], &[], NewGrant),
        case(X, &[Held(Other, S)], &[], Refused),
        case(X, &[Held(Other, S), Held(Other, S)], &[Asker], Refused),
        // A reader enters with the readers ahead of it, and never passes a writer.
        case(S, &[], &[Live(S), Live(S), Asker, Live(X)], NewGrant),
        case(S, &[], &[Live(S), Dead(X)], NewGrant),
        case(S, &[], &[Live(S), Live(X), Asker], Refused),
        case(S, &[Held(Other, S)], &[Live(X)], Refused),
        case(S, &[Held(Other, S)], &[Dead(X)], NewGrant),
        case(X, &[], &[Live(S), Asker], Refused),
        // Weights add up, and the smallest limit counts, whoever has it.
        case(OF_2, &[Held(Other, OF_2)], &[], NewGrant),
        case(OF_2, &[Held(Other, OF_2), Held(Other, OF_2)], &[], Refused),
        case(OF_3, &[Held(Other, OF_3), Held(Other, OF_3)], &[], NewGrant),
        case(OF_2, &[Held(Other, OF_3), Held(Other, OF_3)], &[], Refused),
        case(OF_3, &[Held(Other, OF_3), Held(Other, OF_2)], &[], Refused),
        case(S, &[Held(Other, S), Held(Other, OF_2)], &[], Refused),
        case(OF_2, &[Held(Other, S), Held(Other, S)], &[], Refused),
        case(OF_3, &[Held(Other, TWO_OF_3)], &[], NewGrant),
        case(TWO_OF_3, &[Held(Other, TWO_OF_3)], &[], Refused),
        // Waiters that fit count as holders, and one that does not fit holds up those behind it.
        case(OF_3, &[Held(Other, OF_3)], &[Live(OF_3), Asker], NewGrant),
        case(OF_3, &[Held(Other, OF_3)], &[Live(OF_2), Asker], Refused),
        case(OF_2, &[], &[Live(OF_2), Live(OF_2)], Refused),
        case(OF_3, &[Held(Other, TWO_OF_3)], &[Live(TWO_OF_3)], Refused),
    ]
};
