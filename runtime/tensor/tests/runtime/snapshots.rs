//! Our own snapshots, read back and replayed.

use oomph::prelude::*;
use oomph::report::Report;
use oomph_diagnosis::Recorded;
use oomph_memory::Action;
use oomph_pytorch::replay::{Question, replay, what_if};
use oomph_pytorch::{Snapshot, recorded_runs};

fn saved() -> Snapshot {
    let file = tempfile::NamedTempFile::new().unwrap();
    snapshot(file.path());
    Snapshot::from_pickle(&std::fs::read(file.path()).unwrap()).unwrap()
}

fn on<T>(device: &str, options: &str, body: impl FnOnce() -> T) -> T {
    Device::new(device).unwrap().scope(|| {
        set_allocator(options);
        body()
    })
}

/// Steps of growing size, which fragment the cache. Each keeps its output if asked.
fn train(steps: usize, keeps: bool) -> Vec<Tensor> {
    let model = nn::sequential![nn::Linear::new(512, 2048), nn::ReLU, nn::Linear::new(2048, 512)];
    let (mut optimizer, mut kept) = (optim::Adam::new(model.parameters(), 1e-3), Vec::new());
    for step in 0..steps {
        optimizer.zero_grad();
        let output =
            model.forward(&Tensor::randn([if keeps { 4096 } else { 4096 + step * 700 }, 512]));
        output.sum().backward();
        optimizer.step();
        kept.extend(keeps.then(|| output.detach()));
    }
    kept
}

#[test]
fn a_replay_of_our_snapshot_gives_our_peaks_back() {
    for options in [
        "",
        "expandable_segments:True",
        "max_split_size_mb:32",
        "roundup_power2_divisions:4",
        "per_process_memory_fraction:0.5,garbage_collection_threshold:0.6",
        "backend:exact",
        "backend:none",
    ] {
        on("sim 1200MiB", options, || {
            train(12, false);
            empty_cache();
            assert!(catch(|| train(200, true)).is_err());
            let peaks = (max_memory_allocated(), max_memory_reserved());
            let (snapshot, ooms) = (saved(), memory_stats().num_ooms);
            let report = replay(&snapshot, None).unwrap();
            assert!(report.is_exact(), "`{options}`: {report}");
            let device = &report.devices[0];
            assert_eq!(
                (device.peak_allocated, device.peak_reserved, device.ooms),
                (peaks.0, peaks.1, ooms)
            );
            let explained =
                Recorded::new(&recorded_runs(&snapshot, None)).unwrap().devices.remove(0);
            assert_eq!((explained.peak_allocated, explained.peak_reserved), peaks, "`{options}`");
        });
    }
}

#[test]
fn a_cut_history_or_changed_options_leave_a_trace_that_replays() {
    on("sim t4", "", || {
        let _early = train(2, true);
        set_allocator("max_split_size_mb:32");
        train(3, false);
        assert!(replay(&saved(), None).unwrap().is_exact());
        for size in 0..oomph_memory::HISTORY_LIMIT + 999 {
            Tensor::zeros([1 + size % 7 * 300_000]);
            (size % 1000 == 0).then(empty_cache);
        }
        let report = replay(&saved(), None).unwrap();
        assert!(report.is_exact(), "{report}");
        assert_eq!(report.devices[0].allocations, oomph_memory::HISTORY_LIMIT as u64);
    });
}

#[test]
fn a_snapshot_is_explained_as_the_live_device_was() {
    on("sim 1200MiB", "", || {
        let live =
            catch(|| train(200, true)).map(drop).map_err(|_| why().failure.unwrap()).unwrap_err();
        let read = Recorded::new(&recorded_runs(&saved(), None)).unwrap();
        let device = &read.devices[0];
        assert_eq!((read.verdict, live.verdict), (Some(Verdict::Growth), Verdict::Growth));
        assert_eq!(
            (&device.alive.roles, &device.alive.modules),
            (&live.alive.roles, &live.alive.modules)
        );
        let json = |lines| serde_json::to_value(lines).unwrap();
        assert_eq!(json(&device.alive.lines), json(&live.alive.lines));
        assert_eq!(device.growth.as_ref().unwrap().bytes_per_step, 4096 * 512 * 4);
    });
}

#[test]
fn what_if_says_what_the_run_really_does_under_those_options_and_on_that_card() {
    let run = || catch(|| train(12, false)).is_ok();
    let recorded = on("sim h100 workspace=8519680", "", || run().then(saved).unwrap());
    let mut results = Vec::new();
    for options in
        ["", "expandable_segments:True", "max_split_size_mb:64", "roundup_power2_divisions:2"]
    {
        for card in ["700MiB", "800MiB", "900MiB", "4GiB"] {
            let real = on(&format!("sim {card}"), options, || {
                (run(), max_memory_allocated(), max_memory_reserved())
            });
            let question =
                Question { conf: options.parse().ok(), card: card.parse().ok(), search: false };
            let outcome = what_if(&recorded, &question).unwrap().devices.remove(0).outcome;
            assert_eq!(
                (outcome.fits, outcome.peak_allocated, outcome.peak_reserved),
                real,
                "`{options}` on {card}"
            );
            results.push(real.0);
        }
    }
    assert!(results.contains(&true) && results.contains(&false));
}

#[test]
fn a_search_finds_the_setting_that_gets_past_fragmentation_and_none_for_a_full_card() {
    let fragment = || {
        drop(Tensor::zeros([600 << 18]));
        let _pin = Tensor::zeros([2 << 18]);
        catch(|| Tensor::zeros([700 << 18])).is_ok()
    };
    let search = Question { search: true, ..Question::default() };
    let snapshot = on("sim 1400MiB", "", || (!fragment()).then(saved).unwrap());
    assert_eq!(
        Recorded::new(&recorded_runs(&snapshot, None)).unwrap().verdict,
        Some(Verdict::Fragmentation)
    );
    let found = what_if(&snapshot, &search).unwrap();
    assert!(found.fits && found.render().text.contains("proves nothing beyond"));
    assert!(on("sim 1400MiB", &found.best_conf.unwrap(), fragment));

    // Without its start, the trace cannot show what another setting would have changed.
    let mut wrapped = snapshot.clone();
    let trace = &mut wrapped.devices[0].trace;
    trace.drain(..trace.iter().position(|entry| entry.action == Action::Oom).unwrap());
    let found =
        what_if(&wrapped, &Question { card: "1400MiB".parse().ok(), ..search.clone() }).unwrap();
    assert!(found.best_conf.is_none() && found.render().text.contains("cannot tell"));
    let found = what_if(&wrapped, &Question::default()).unwrap();
    assert!(!found.fits && found.devices[0].outcome.least_room > Some(1299 * MIB));

    let full = on("sim 1400MiB", "", || {
        let _held = Tensor::zeros([600 << 18]);
        catch(|| Tensor::zeros([700 << 18])).is_err().then(saved).unwrap()
    });
    let found = what_if(&full, &search).unwrap();
    assert!(
        !found.fits
            && found.best_conf.is_none()
            && found.render().text.starts_with("No setting helps")
    );
}
