//! The SQL on `lock_holders`. Each function adds to a transaction that the caller has begun.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{LEAST_LIMIT, SEVERAL};
use crate::contract::admission::Load;
use crate::mode::Mode;
use crate::stores::sql::dialect::{Dialect, commas};
use crate::stores::sql::lease::statements::{
    FLOOR, LockedRows, QueueCheck, RowId, Statements, WantedGrant, capped_sum, micros, per_owner,
};
use crate::stores::sql::name::Name;
use crate::stores::sql::wire::{Script, Slot};

const INSERT: &str = "INSERT INTO lock_holders \
                      (name,owner,format,holder,token,weight,weight_limit,kept,expires_at,leader_value)";

#[derive(Clone, Copy)]
pub(in crate::stores::sql::lease) struct HolderStatements(pub Statements);

impl HolderStatements {
    fn dialect(self) -> Dialect {
        self.0.0
    }

    /// Admits each owner that fits, in the order given, and extends each that holds already.
    pub(crate) fn take(
        self,
        script: &mut Script,
        asked: &[(&RowId, Duration)],
        holder: &str,
        check: QueueCheck,
    ) {
        let (Self(sql), now) = (self, self.dialect().now());
        let mut by_key = BTreeMap::<_, Vec<_>>::new();
        for (id, lease) in asked {
            by_key.entry(&id.name).or_default().push((*id, *lease));
        }
        let names = BTreeSet::from_iter(by_key.keys().copied());

        // This locks each lease. One that is free becomes that of several holders, with no time yet.
        let several = |name: &&Name| RowId {
            name: (*name).clone(),
            owner: SEVERAL.to_owned(),
        };
        let leases = Vec::from_iter(names.iter().map(several));
        let empty = WantedGrant {
            lease: Duration::ZERO,
            tokens: 1,
        };
        let leases = Vec::from_iter(leases.iter().map(|id| (id, empty)));
        script.plain(&sql.take(&leases, holder, check));
        let is_new = format!(
            "{} AND expires_at<={now} AND tokens=1 AND token<={FLOOR}",
            self.several(&names)
        );
        script.plain(&sql.update_leases(&format!("token={FLOOR}+1"), 1, is_new));

        // The room of a holder that has expired is given away below. Its row must go, or a request
        // that read the clock earlier, and has waited for the lease's row, would bring it back.
        let among = self.dialect().among(names.iter().copied());
        let expired = format!("{among} AND format=1 AND token>0 AND expires_at<={now}");
        script.plain(&sql.delete("lock_holders", &expired));

        // An earlier copy of a request may have made a row.
        let ids = Vec::from_iter(asked.iter().map(|(id, _)| *id));
        let (own, counts) = (sql.places_of(&ids), self.counts());
        script.plain(&sql.delete("lock_holders", &format!("{own} AND ({counts}) IS NOT TRUE")));
        let longer = self.longer(asked.iter().copied());
        script.plain(&self.update(&longer, &format!("{own} AND kept=0")));

        for (name, asked) in by_key {
            script.plain(&self.admit(name, &asked, holder, check));
        }
        self.settle(script, &names);
    }

    /// The SQL port of the admission rule, less the order of the queue. Each owner counts those
    /// before it as holders.
    fn admit(
        self,
        name: &Name,
        asked: &[(&RowId, Duration)],
        holder: &str,
        check: QueueCheck,
    ) -> String {
        let dialect = self.dialect();
        let (name, now, no_value) = (dialect.literal(name), dialect.now(), self.no_value());
        let mut so_far = Load::NONE;
        let askers = asked.iter().enumerate().map(|(rank, (id, lease))| {
            let (own, owner, lease) = (Load::of(id.mode()), &id.owner, micros(*lease));
            so_far = so_far.with(id.mode());
            format!(
                "SELECT '{owner}' AS id,{rank} AS turn,{lease} AS lease,{} AS own_weight,\
                 {} AS own_limit,{} AS all_weight,{} AS all_limit",
                own.weight, own.limit, so_far.weight, so_far.limit
            )
        });
        let askers = Vec::from_iter(askers).join(" UNION ALL ");
        let no_queue = match check {
            QueueCheck::Needed => format!("l.queued_until<={now}"),
            QueueCheck::Passed => "TRUE".to_owned(),
        };
        let skip_existing = match dialect {
            Dialect::MySql => "ON DUPLICATE KEY UPDATE lock_holders.kept=lock_holders.kept",
            Dialect::Postgres => "ON CONFLICT DO NOTHING",
        };
        let next_token = capped_sum("l.token", "l.tokens");
        format!(
            "{INSERT} SELECT l.name,id,1,'{holder}',GREATEST({next_token},{now})+turn,\
             own_weight,own_limit,0,{now}+lease,{no_value} FROM lock_leases l,({askers}) askers,\
             (SELECT COALESCE(SUM(h.weight),0) AS held_weight,\
             COALESCE({LEAST_LIMIT},{}) AS held_limit FROM lock_holders h \
             WHERE h.name={name} AND h.expires_at>{now} \
             AND h.token>=(SELECT token FROM lock_leases WHERE name={name})) held \
             WHERE l.name={name} AND l.format=1 AND l.owner='{SEVERAL}' AND {no_queue} \
             AND held_limit>0 AND held_weight+all_weight<=LEAST(held_limit,all_limit) \
             {skip_existing}",
            Load::NO_LIMIT
        )
    }

    /// Extends the holders that still count, and then their leases. The statement that it gives
    /// matches the holders, and on PostgreSQL returns their owners.
    pub(crate) fn renew(
        self,
        script: &mut Script,
        renewals: &[(&RowId, u64, Duration)],
        locked: LockedRows,
    ) -> Slot {
        let (Self(sql), dialect) = (self, self.dialect());
        let ids = Vec::from_iter(renewals.iter().map(|(id, ..)| *id));
        let names = BTreeSet::from_iter(ids.iter().map(|id| &id.name));
        if let LockedRows::Wait = locked {
            self.lock(script, &names);
        }
        let (now, primary) = (dialect.now(), dialect.on_primary());
        let live = format!("{} AND expires_at>{now}", self.several(&names));
        let leases = dialect.skip_locked(&format!(
            "SELECT name AS lease_name,token AS first_token FROM {} WHERE {primary} AND {live}",
            dialect.by_key("lock_leases")
        ));
        let tokens = per_owner(
            renewals
                .iter()
                .map(|(id, token, _)| (*id, token.to_string())),
        );
        let filter = format!(
            "name=lease_name AND {} AND kept=0 AND token={tokens} AND token>=first_token \
             AND expires_at>{now}",
            sql.places_of(&ids)
        );
        let longer = self.longer(renewals.iter().map(|(id, _, lease)| (*id, *lease)));
        let renewed = script.plain(&match dialect {
            Dialect::MySql => format!(
                "UPDATE ({leases}) leases STRAIGHT_JOIN {} SET {longer} WHERE {filter}",
                dialect.by_key("lock_holders")
            ),
            Dialect::Postgres => format!(
                "UPDATE lock_holders SET {longer} FROM ({leases}) leases WHERE {filter} \
                 RETURNING owner"
            ),
        });
        // This may lock a lease that was passed over above, so it must never shorten one.
        let owners = commas(ids.iter().map(|id| format!("'{}'", id.owner)));
        let last = self.of_lease("MAX(h.expires_at)", &format!("h.owner IN ({owners})"));
        let tokens = capped_sum("tokens", "1");
        let changes = format!("tokens={tokens},expires_at=GREATEST(expires_at,{last})");
        let leases = match dialect {
            // The clock moves between statements, so a lease that was live above may no longer be.
            Dialect::MySql => self.several(&names),
            // The holders that this sees may be older than the lease, which a release has just ended.
            Dialect::Postgres => live,
        };
        script.plain(&sql.update_unlocked_leases(&changes, &leases));
        renewed
    }

    /// Gives a shared holder the lease that it has as an exclusive one, if it still has it.
    pub(crate) fn downgrade(self, script: &mut Script, id: &RowId, token: u64) {
        let Self(sql) = self;
        let held = format!("{} AND token={token}", sql.held_by(&[&id.as_exclusive()]));
        let Load { weight, limit } = Load::of(Mode::Shared);
        self.lock(script, &[&id.name].into());
        script.plain(&format!(
            "{INSERT} SELECT name,'{}',1,holder,token,{weight},{limit},0,expires_at,{} \
             FROM lock_leases WHERE {held}",
            id.owner,
            self.no_value()
        ));
        script.plain(&sql.update_leases(&format!("owner='{SEVERAL}'"), 1, held));
    }

    /// Frees each holder's room, after the time that it is to be kept. The statements that it gives
    /// select the owners that held until now, without a suffix if their downgrade never arrived.
    pub(crate) fn release(
        self,
        script: &mut Script,
        releases: &[(&RowId, Option<Duration>)],
    ) -> [Slot; 2] {
        let (Self(sql), now) = (self, self.dialect().now());
        let ids = Vec::from_iter(releases.iter().map(|(id, _)| *id));
        let names = BTreeSet::from_iter(ids.iter().map(|id| &id.name));
        let holding =
            |ids: &[_]| format!("{} AND kept=0 AND {}", sql.places_of(ids), self.counts());
        self.lock(script, &names);
        let held = script.plain(&format!(
            "SELECT owner FROM lock_holders WHERE {}",
            holding(&ids)
        ));

        let keeps = Vec::from_iter(
            releases
                .iter()
                .filter_map(|(id, keep)| Some((*id, (*keep)?))),
        );
        if !keeps.is_empty() {
            let time = per_owner(
                keeps
                    .iter()
                    .map(|(id, keep)| (*id, micros(*keep).to_string())),
            );
            let kept = holding(&Vec::from_iter(keeps.iter().map(|(id, _)| *id)));
            script.plain(&self.update(&format!("kept=1,expires_at={now}+{time}"), &kept));
        }
        script.plain(&sql.delete(
            "lock_holders",
            &format!("{} AND kept=0", sql.places_of(&ids)),
        ));
        self.settle(script, &names);

        let exclusive = Vec::from_iter(ids.iter().map(|id| id.as_exclusive()));
        let still_held = sql.held_by(&Vec::from_iter(&exclusive));
        let still_held = script.plain(&format!("SELECT owner FROM lock_leases WHERE {still_held}"));
        let keeps = releases.iter().map(|(_, keep)| *keep);
        script.plain(&sql.release(&Vec::from_iter(exclusive.iter().zip(keeps))));
        [held, still_held]
    }

    /// Stores the values of leaders, before they take their leases. With a token of 0, such a row
    /// never counts as a holder.
    pub(crate) fn announce(self, values: &[(&RowId, &str, Duration)], holder: &str) -> String {
        let dialect = self.dialect();
        let (now, format) = (dialect.now(), dialect.format_of_new_row());
        let values =
            BTreeMap::from_iter(values.iter().map(|(id, value, lease)| (id, (value, lease))));
        let rows = commas(
            values
                .into_iter()
                .map(|(RowId { name, owner }, (value, lease))| {
                    let (name, value) = (
                        dialect.literal(name),
                        dialect.literal(&Name::new("", value)),
                    );
                    let lease = micros(*lease);
                    format!("({name},'{owner}',{format},'{holder}',0,1,1,0,{now}+{lease},{value})")
                }),
        );
        let (update, expiry) = (
            dialect.on_conflict("name,owner"),
            dialect.offered("expires_at"),
        );
        format!("{INSERT} VALUES {rows} {update} expires_at={expiry}")
    }

    /// Locks the leases' rows. It makes those that are missing, as free ones, since another
    /// transaction could otherwise make one before this one comes to [`settle`](Self::settle) it.
    fn lock(self, script: &mut Script, names: &BTreeSet<&Name>) {
        let dialect = self.dialect();
        let format = dialect.format_of_new_row();
        let row = |name: &&Name| format!("({},{format},'','',0,0,0,0)", dialect.literal(name));
        let unchanged = match dialect {
            Dialect::MySql => "format=format",
            Dialect::Postgres => "format=1 WHERE FALSE",
        };
        script.plain(&format!(
            "INSERT INTO lock_leases (name,format,owner,holder,token,tokens,expires_at,queued_until) \
             VALUES {} {} {unchanged}",
            commas(names.iter().map(row)),
            dialect.on_conflict("name")
        ));
    }

    /// Has each lease, which is locked, cover its holders' tokens and end with the last of them.
    fn settle(self, script: &mut Script, names: &BTreeSet<&Name>) {
        let [token, expiry] =
            ["MAX(h.token)", "MAX(h.expires_at)"].map(|it| self.of_lease(it, "TRUE"));
        let tokens = capped_sum(&format!("GREATEST(tokens,{token}+0.0-token)"), "1");
        let changes = format!("tokens={tokens},expires_at={expiry}");
        script.plain(&self.0.update_leases(&changes, 1, self.several(names)));
    }

    /// For a row of `lock_leases`, an aggregate of its holders that match, or 0 if none does.
    fn of_lease(self, aggregate: &str, filter: &str) -> String {
        format!(
            "COALESCE((SELECT {aggregate} FROM lock_holders h \
             WHERE h.name=lock_leases.name AND h.token>=lock_leases.token AND {filter}),0)"
        )
    }

    /// The condition that a row of `lock_leases` is one of these, and stands for several holders.
    fn several(self, names: &BTreeSet<&Name>) -> String {
        let names = self.dialect().among(names.iter().copied());
        format!("{names} AND owner='{SEVERAL}' AND format=1")
    }

    /// The condition that a row of `lock_holders` takes up room.
    pub(super) fn counts(self) -> String {
        let now = self.dialect().now();
        format!(
            "lock_holders.expires_at>{now} AND lock_holders.token>=(SELECT l.token FROM lock_leases l \
             WHERE l.name=lock_holders.name AND l.owner='{SEVERAL}' AND l.format=1 \
             AND l.expires_at>{now})"
        )
    }

    /// The assignment that makes each holder last for its lease from now, or longer.
    fn longer<'a>(self, leases: impl Iterator<Item = (&'a RowId, Duration)>) -> String {
        let leases = per_owner(leases.map(|(id, lease)| (id, micros(lease).to_string())));
        format!(
            "expires_at=GREATEST(expires_at,{}+{leases})",
            self.dialect().now()
        )
    }

    fn update(self, changes: &str, filter: &str) -> String {
        let table = self.dialect().by_key("lock_holders");
        format!("UPDATE {table} SET {changes} WHERE {filter}")
    }

    fn no_value(self) -> String {
        self.dialect().literal(&Name::new("", ""))
    }
}
