use super::*;

fn engine(policy: &str) -> Contender {
    Contender::Engine { policies: Policies::parse(policy).unwrap(), name: "default".into() }
}

fn first_start(outcome: &Outcome, job: usize) -> u64 {
    outcome.runs.iter().find(|run| run.job == job).unwrap().start
}

/// After 100 s each of two nodes is half free, and the last job wants a whole one.
const HALVES: &str = "job_id,submission_time,duration,num_gpu
a,0,100,4\nb,0,5000,4\nc,0,100,4\nd,0,9000,4\nlarge,10,50,8";

#[test]
fn a_move_starts_the_large_job_as_soon_as_a_pool_would() {
    let run = |contender| replay(&Job::read_all(HALVES).unwrap(), 2, &contender, || ()).unwrap();
    assert_eq!(first_start(&run(Contender::Reference(Reference::BestFit)), 4), 5000);
    assert_eq!(first_start(&run(Contender::Reference(Reference::Pooled)), 4), 100);
    assert_eq!(first_start(&run(engine("")), 4), 5000);
    assert_eq!(first_start(&run(engine("makeRoom: {moveAfter: 5m}")), 4), 310);
    assert_eq!(first_start(&run(engine("makeRoom: {moveAfter: 0s, maxMoves: 0}")), 4), 5000);

    let moved = run(engine("makeRoom: {moveAfter: 0s}"));
    assert_eq!((first_start(&moved, 4), moved.waits.moves), (100, 1));
    assert_eq!(moved.waits.card_weighted_wait_hours, 8.0 * (90.0 / 3600.0) / 24.0);
    let again = moved.runs.iter().find(|run| run.job < 4 && run.start == 100).unwrap();
    assert!([5300, 9300].contains(&again.end), "{again:?}");
}

#[test]
fn a_reservation_from_equals_shortens_the_large_jobs_wait() {
    let small = |at: u64| Job { id: at.to_string(), submitted: 100 * at, duration: 450, cards: 1 };
    let large = Job { id: "large".into(), submitted: 450, duration: 10, cards: 8 };
    let jobs: Vec<Job> = [large].into_iter().chain((0..40).map(small)).collect();
    let start = |policy| first_start(&replay(&jobs, 1, &engine(policy), || ()).unwrap(), 0);
    assert_eq!([start(""), start("makeRoom: {reserveFromEqualsAfter: 0s}")], [4350, 850]);
}

#[test]
fn moves_bring_random_workloads_close_to_a_pool() {
    let (mut totals, mut dice) = ([0.0; 3], fastrand::Rng::with_seed(7));
    for _ in 0..2 {
        let job = |at: u64| {
            let cards = dice.choice([1, 1, 1, 1, 1, 1, 1, 1, 2, 3, 4, 8, 12, 16]).unwrap();
            Job {
                id: at.to_string(),
                submitted: 700 * at,
                duration: 100 * dice.u64(1..14).pow(2),
                cards,
            }
        };
        let jobs: Vec<Job> = (0..250).map(job).collect();
        let [pooled, best_fit] = [Reference::Pooled, Reference::BestFit].map(Contender::Reference);
        for (total, contender) in
            totals.iter_mut().zip([pooled, engine("makeRoom: {moveAfter: 0s}"), best_fit])
        {
            *total += replay(&jobs, 5, &contender, || ()).unwrap().waits.card_weighted_wait_hours;
        }
    }
    let [pooled, moves, best_fit] = totals;
    assert!(moves - pooled < (best_fit - pooled) / 2.0, "{totals:?}");
}

#[test]
fn a_trace_reads_the_same_as_a_spreadsheet_saves_it_and_a_bad_one_names_its_fault() {
    let saved = format!(
        "\u{feff}{}\r\n\r\n",
        HALVES.replace("num_gpu", "Num GPU").replace(',', ";").replace('\n', "\r\n")
    );
    assert_eq!(Job::read_all(&saved).unwrap(), Job::read_all(HALVES).unwrap());
    for (row, fault) in [
        ("a,0,1,1", "a unique job_id"),
        ("Total,10,14250,24", "is a total"),
        ("e,0,1,0", "num_gpu is 0"),
        ("e,-1,1,1", "submission_time"),
        ("e,0,1,17", "--node-count 3"),
    ] {
        let jobs = Job::read_all(&format!("{HALVES}\n{row}"));
        let error = jobs.and_then(|jobs| replay(&jobs, 2, &engine(""), || ())).err().unwrap();
        assert!(format!("{error:#}").contains(fault), "{error:#}");
    }
}
