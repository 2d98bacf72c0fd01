//! The SQL on `lock_holders`. A function that takes a script adds to a transaction that the caller
//! has begun.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::SEVERAL;
use crate::contract::admission::Load;
use crate::contract::suffix::Suffix;
use crate::mode::Mode;
use crate::stores::sql::dialect::{Dialect, commas, join};
use crate::stores::sql::lease::statements::{
    FLOOR, LockedRows, QueueCheck, RowId, Statements, WantedGrant, capped_sum, group_by, micros,
    names_of, per_owner,
};
use crate::stores::sql::name::Name;
use crate::stores::sql::wire::{Script, StatementId};

const INSERT: &str = "INSERT INTO lock_holders \
                      (name,owner,format,holder,token,weight,weight_limit,kept,expires_at,leader_value)";

/// The smallest limit of some rows of `lock_holders`. It is below 1 if one of them is damaged.
const LEAST_LIMIT: &str = "MIN(CASE WHEN weight>0 THEN weight_limit ELSE 0 END)";

impl Statements {
    /// Admits each owner that fits, in the order given, and extends each that holds already.
    pub(crate) fn take_holders(
        self,
        script: &mut Script,
        asked: &[(&RowId, WantedGrant)],
        holder: &str,
        check: QueueCheck,
    ) {
        let now = self.dialect.now();
        let ids: Vec<_> = asked.iter().map(|(id, _)| *id).collect();
        let names = names_of(&ids);

        // This locks each lease. A free one gets the owner `several`, with no time until `settle`.
        let several = |name: &&Name| RowId {
            name: (*name).clone(),
            owner: SEVERAL.to_owned(),
        };
        let leases: Vec<_> = names.iter().map(several).collect();
        let empty = WantedGrant {
            lease: Duration::ZERO,
            tokens: 1,
        };
        let leases: Vec<_> = leases.iter().map(|id| (id, empty)).collect();
        script.add(self.take(&leases, holder, check));
        let is_new = format!(
            "{} AND expires_at<={now} AND tokens=1 AND token<={FLOOR}",
            self.several(&names)
        );
        script.add(self.update_leases(&format!("token={FLOOR}+1"), 1, is_new));

        // The room of a holder that has expired is given away below. Its row must go, or a request
        // that read the clock earlier, and has waited for the lease's row, would bring it back.
        let among = self.among(&names);
        let expired = format!("{among} AND format=1 AND token>0 AND expires_at<={now}");
        script.add(self.delete("lock_holders", &expired));

        // An earlier copy of a request may have made a row. It is extended if it still counts.
        let (own, counts) = (self.places_of(&ids), self.counts());
        script.add(self.delete("lock_holders", &format!("{own} AND ({counts}) IS NOT TRUE")));
        let longer = self.longer(asked.iter().map(|(id, wanted)| (*id, wanted.lease)));
        script.add(self.update("lock_holders", &longer, &format!("{own} AND kept=0")));

        for (name, asked) in group_by(asked.iter().copied(), |(id, _)| &id.name) {
            script.add(self.admit(name, &asked, holder, check));
        }
        self.settle(script, &names);
    }

    /// Inserts a row for each owner that fits beside the holders, and beside the owners before it in
    /// `asked`. This is the admission rule in SQL, except for the order of the queue.
    fn admit(
        self,
        name: &Name,
        asked: &[(&RowId, WantedGrant)],
        holder: &str,
        check: QueueCheck,
    ) -> String {
        let dialect = self.dialect;
        let (name, now, no_value) = (dialect.literal(name), dialect.now(), self.no_value());
        let mut so_far = Load::NONE;
        let askers = asked.iter().enumerate().map(|(rank, (id, wanted))| {
            let (own, owner, lease) = (Load::of(id.mode()), &id.owner, micros(wanted.lease));
            so_far = so_far.with(id.mode());
            format!(
                "SELECT '{owner}' AS id,{rank} AS turn,{lease} AS lease,{} AS own_weight,\
                 {} AS own_limit,{} AS all_weight,{} AS all_limit",
                own.weight, own.limit, so_far.weight, so_far.limit
            )
        });
        let askers = join(askers, " UNION ALL ");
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
    pub(crate) fn renew_holders(
        self,
        script: &mut Script,
        renewals: &[(&RowId, u64, Duration)],
        locked: LockedRows,
    ) -> StatementId {
        let dialect = self.dialect;
        let ids: Vec<_> = renewals.iter().map(|(id, ..)| *id).collect();
        let names = names_of(&ids);
        if let LockedRows::Wait = locked {
            self.lock_leases(script, &names);
        }
        let (now, primary) = (dialect.now(), dialect.on_primary());
        let live = format!("{} AND expires_at>{now}", self.several(&names));
        let leases = dialect.skip_locked(&format!(
            "SELECT name AS lease_name,token AS first_token FROM {} WHERE {primary} AND {live}",
            dialect.by_key("lock_leases")
        ));
        let tokens = per_owner(renewals.iter().map(|(id, token, _)| (*id, token)));
        let filter = format!(
            "name=lease_name AND {} AND kept=0 AND token={tokens} AND token>=first_token \
             AND expires_at>{now}",
            self.places_of(&ids)
        );
        let longer = self.longer(renewals.iter().map(|(id, _, lease)| (*id, *lease)));
        let renewed = script.add(match dialect {
            Dialect::MySql => format!(
                "UPDATE ({leases}) leases STRAIGHT_JOIN {} SET {longer} WHERE {filter}",
                dialect.by_key("lock_holders")
            ),
            Dialect::Postgres => format!(
                "UPDATE lock_holders SET {longer} FROM ({leases}) leases WHERE {filter} \
                 RETURNING owner"
            ),
        });
        // A lease that was locked and passed over above may be free by now. This statement then
        // changes it without having renewed its holders, so it must never shorten a lease.
        let owners = commas(ids.iter().map(|id| format!("'{}'", id.owner)));
        let last = self.of_lease("MAX(h.expires_at)", &format!("h.owner IN ({owners})"));
        let tokens = capped_sum("tokens", "1");
        let changes = format!("tokens={tokens},expires_at=GREATEST(expires_at,{last})");
        let leases = match dialect {
            // The clock moves between statements, so a lease that was live above may no longer be.
            Dialect::MySql => self.several(&names),
            // A release may have just ended the lease, while this statement still sees its holders.
            Dialect::Postgres => live,
        };
        script.add(self.update_unlocked_leases(&changes, &leases));
        renewed
    }

    /// Turns each exclusive holder into a reader with the same token, if it still has its lease.
    pub(crate) fn downgrade(self, script: &mut Script, grants: &[(&RowId, u64)]) {
        let exclusive: Vec<_> = grants.iter().map(|(id, _)| id.as_exclusive()).collect();
        let exclusive: Vec<_> = exclusive.iter().collect();
        let tokens = grants.iter().map(|(_, token)| token);
        let tokens = per_owner(exclusive.iter().copied().zip(tokens));
        let held = format!("{} AND token={tokens}", self.held_by(&exclusive));
        let (Load { weight, limit }, suffix) = (Load::of(Mode::Shared), Suffix(Mode::Shared));
        self.lock_leases(script, &names_of(&exclusive));
        script.add(format!(
            "{INSERT} SELECT name,CONCAT(owner,'{suffix}'),1,holder,token,{weight},{limit},0,\
             expires_at,{} FROM lock_leases WHERE {held}",
            self.no_value()
        ));
        script.add(self.update_leases(&format!("owner='{SEVERAL}'"), 1, held));
    }

    /// Frees each holder's room, after the time that it is to be kept. The statements that it gives
    /// select the owners that held until now, without a suffix if their downgrade never arrived.
    pub(crate) fn release_holders(
        self,
        script: &mut Script,
        releases: &[(&RowId, Option<Duration>)],
    ) -> [StatementId; 2] {
        let now = self.dialect.now();
        let ids: Vec<_> = releases.iter().map(|(id, _)| *id).collect();
        let names = names_of(&ids);
        self.lock_leases(script, &names);
        let held = script.add(self.select_holders(&ids));

        let keeps = releases
            .iter()
            .filter_map(|(id, keep)| Some((*id, micros((*keep)?))));
        let kept: Vec<_> = keeps.clone().map(|(id, _)| id).collect();
        if !kept.is_empty() {
            let keep = format!("kept=1,expires_at={now}+{}", per_owner(keeps));
            script.add(self.update("lock_holders", &keep, &self.holding(&kept)));
        }
        let not_kept = format!("{} AND kept=0", self.places_of(&ids));
        script.add(self.delete("lock_holders", &not_kept));
        self.settle(script, &names);

        // An owner whose downgrade never arrived still has its exclusive lease.
        let exclusive: Vec<_> = ids.iter().map(|id| id.as_exclusive()).collect();
        let exclusive: Vec<_> = exclusive.iter().collect();
        let still_held = script.add(self.select_holding(&exclusive));
        let keeps = releases.iter().map(|(_, keep)| *keep);
        script.add(self.release(&exclusive.into_iter().zip(keeps).collect::<Vec<_>>()));
        [held, still_held]
    }

    /// Stores the values of leaders, before they take their leases. With a token of 0, such a row
    /// never counts as a holder.
    pub(crate) fn announce(
        self,
        values: BTreeMap<&RowId, (&str, Duration)>,
        holder: &str,
    ) -> String {
        let dialect = self.dialect;
        let (now, format) = (dialect.now(), dialect.format_of_new_row());
        let rows = commas(values.into_iter().map(|(id, (value, lease))| {
            let (name, owner, lease) = (dialect.literal(&id.name), &id.owner, micros(lease));
            let value = dialect.literal(&Name::new("", value));
            format!("({name},'{owner}',{format},'{holder}',0,1,1,0,{now}+{lease},{value})")
        }));
        let update = dialect.on_conflict("name,owner");
        let expiry = dialect.offered("expires_at");
        format!("{INSERT} VALUES {rows} {update} expires_at={expiry}")
    }

    /// Selects those of these owners that hold their keys by a row of `lock_holders`.
    pub(crate) fn select_holders(self, ids: &[&RowId]) -> String {
        let (now, holding) = (self.dialect.now(), self.holding(ids));
        format!("SELECT owner,token,expires_at-{now} FROM lock_holders WHERE {holding}")
    }

    /// Selects, for each key with holders, their total weight, their least limit, and how soon the
    /// first of them expires.
    pub(crate) fn select_loads(self, names: &BTreeSet<&Name>) -> String {
        let (hex, now) = (self.dialect.hex_name(), self.dialect.now());
        let among = self.among(names);
        format!(
            "SELECT {hex},SUM(weight),{LEAST_LIMIT},MIN(expires_at)-{now} FROM lock_holders \
             JOIN (SELECT name AS lease_name,token AS first_token FROM lock_leases \
             WHERE {among} AND owner='{SEVERAL}' AND expires_at>{now}) leases ON name=lease_name \
             WHERE token>=first_token AND expires_at>{now} GROUP BY name"
        )
    }

    /// Selects one row: whether the owner holds the key, and then what
    /// [`select_loads`](Self::select_loads) gives after the name. Both arguments are expressions.
    pub(crate) fn load(self, name: &str, owner: &str) -> String {
        let now = self.dialect.now();
        format!(
            "SELECT MAX(CASE WHEN owner={owner} AND kept=0 THEN 1 END) AS holds,\
             SUM(weight) AS held_weight,{LEAST_LIMIT} AS held_limit,MIN(expires_at)-{now} AS soonest \
             FROM lock_holders WHERE name={name} AND expires_at>{now} AND token>=(SELECT token \
             FROM lock_leases WHERE name={name} AND owner='{SEVERAL}' AND format=1 AND expires_at>{now})"
        )
    }

    /// The condition that a row of `lock_holders` is one by which one of these owners holds its key.
    fn holding(self, ids: &[&RowId]) -> String {
        format!("{} AND kept=0 AND {}", self.places_of(ids), self.counts())
    }

    /// Locks the leases' rows. It makes those that are missing, as free ones, since another
    /// transaction could otherwise make one before this one comes to [`settle`](Self::settle) it.
    fn lock_leases(self, script: &mut Script, names: &BTreeSet<&Name>) {
        let dialect = self.dialect;
        let format = dialect.format_of_new_row();
        let row = |name: &&Name| format!("({},{format},'','',0,0,0,0)", dialect.literal(name));
        let unchanged = match dialect {
            Dialect::MySql => "format=format",
            Dialect::Postgres => "format=1 WHERE FALSE",
        };
        script.add(format!(
            "INSERT INTO lock_leases (name,format,owner,holder,token,tokens,expires_at,queued_until) \
             VALUES {} {} {unchanged}",
            commas(names.iter().map(row)),
            dialect.on_conflict("name")
        ));
    }

    /// Makes each lease cover its holders' tokens, and end with the last of them. Its row must be locked.
    fn settle(self, script: &mut Script, names: &BTreeSet<&Name>) {
        let token = self.of_lease("MAX(h.token)", "TRUE");
        let expiry = self.of_lease("MAX(h.expires_at)", "TRUE");
        let tokens = capped_sum(&format!("GREATEST(tokens,{token}+0.0-token)"), "1");
        let changes = format!("tokens={tokens},expires_at={expiry}");
        script.add(self.update_leases(&changes, 1, self.several(names)));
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
        let names = self.among(names);
        format!("{names} AND owner='{SEVERAL}' AND format=1")
    }

    /// The condition that a row of `lock_holders` takes up room.
    fn counts(self) -> String {
        let now = self.dialect.now();
        format!(
            "lock_holders.expires_at>{now} AND lock_holders.token>=(SELECT l.token FROM lock_leases l \
             WHERE l.name=lock_holders.name AND l.owner='{SEVERAL}' AND l.format=1 \
             AND l.expires_at>{now})"
        )
    }

    fn no_value(self) -> String {
        self.dialect.literal(&Name::new("", ""))
    }
}
