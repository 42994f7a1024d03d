//! Runs the real lock code and fence rule in a simulated world, seed by seed.

mod fence;
mod process;
mod store;
mod world;

use std::process::ExitCode;

fn main() -> ExitCode {
    let numbers: Option<Vec<u64>> = std::env::args()
        .skip(1)
        .map(|text| text.parse().ok())
        .collect();
    let outcome = match numbers.as_deref() {
        Some(&[seed]) => {
            let run = world::replay(seed);
            run.trace.iter().for_each(|line| println!("{line}"));
            run.violation.map_or(Ok(run.counts), Err)
        }
        Some(&[first, end]) => world::run_seeds(first..end),
        _ => Err("usage: simulation SEED | simulation FIRST END".to_owned()),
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
