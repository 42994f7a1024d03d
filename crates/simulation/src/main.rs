//! Runs the real lock code and fence rule in a simulated world, seed by seed.

mod fence;
mod process;
mod store;
mod world;

use std::process::ExitCode;

use world::Subject;

fn main() -> ExitCode {
    let mut arguments = std::env::args().skip(1).peekable();
    let is_named = |subject: &Subject| arguments.next_if_eq(subject.name()).is_some();
    let subject = Subject::ALL
        .into_iter()
        .find(is_named)
        .unwrap_or(Subject::Locks);
    let numbers: Option<Vec<u64>> = arguments.map(|text| text.parse().ok()).collect();
    let outcome = match numbers.as_deref() {
        Some(&[seed]) => {
            let run = world::replay(subject, seed);
            run.trace.iter().for_each(|line| println!("{line}"));
            run.violation.map_or(Ok(run.counts), Err)
        }
        Some(&[first, end]) => world::run_seeds(subject, first..end),
        _ => Err("usage: simulation [locks | recipes | documents] (SEED | FIRST END)".to_owned()),
    };
    match outcome {
        Ok(counts) => {
            println!("{counts}");
            ExitCode::SUCCESS
        }
        Err(violation) => {
            eprintln!("{violation}");
            ExitCode::FAILURE
        }
    }
}
