//! The scenario `features`: the time of one use of each feature, on each form of store, on loopback.

use anyhow::Result;
use lock_tests::Deployment;

use crate::figure::Figure::Micros;
use crate::job::Contender::Ours;
use crate::job::Work;
use crate::race::{Entry, Race};
use crate::report::{ABSENT, Report};

pub fn run(race: &Race, report: &mut Report) -> Result<()> {
    let (mut header, mut columns) = (vec!["Feature"], Vec::new());
    for (form, name) in race.stores() {
        eprintln!("running Features on {form}");
        let deployment = Deployment::start_with(form, &[]);
        let mut round = Entry::new(&deployment.url("lock:"), Ours, Work::Features).run()?;
        header.push(name);
        columns.push(round.0.remove(0).features);
    }
    for (index, (feature, _)) in columns[0].iter().enumerate() {
        let times = columns.iter().map(|column| match column[index].1 {
            Some(time) => Micros((time.as_secs_f64() * 1e6).into()).to_string(),
            None => ABSENT.to_owned(),
        });
        report.row(&header, [feature.clone()].into_iter().chain(times));
    }
    Ok(())
}
