//! Signals, with no GPU work involved.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use doorbell::{Condition, ErrorKind, Runtime, Signal, SignalOp};

use super::fixture::{Fixture, GLANCE, PATIENCE, Verdict, ensure, same};

pub(super) fn signal_operations<R: Runtime>(on: &Fixture<R>) -> Verdict {
    let signal = on.signal(1 << 40)?;
    same("the initial value", signal.load(Acquire), 1 << 40)?;
    signal.store(12, Release);
    for (op, operand, expected) in [
        (SignalOp::Add, 5, 17),
        (SignalOp::Subtract, 20, -3),
        (SignalOp::And, 0xff, 0xfd),
        (SignalOp::Or, 0x101, 0x1fd),
        (SignalOp::Xor, 0x0f, 0x1f2),
    ] {
        signal.update(op, operand, AcqRel);
        same(&format!("the value after {op:?}"), signal.load(Acquire), expected)?;
    }
    same("the value that an exchange found", signal.exchange(7, AcqRel), 0x1f2)?;
    same("a compare-and-swap that differs", signal.compare_exchange(8, 9, AcqRel), Err(7))?;
    same("a compare-and-swap that matches", signal.compare_exchange(7, 9, AcqRel), Ok(7))?;
    same("the value after it", signal.load(Acquire), 9)?;
    signal.silent_store(i64::MIN, Relaxed);
    same("the value after a silent store", signal.load(Relaxed), i64::MIN)
}

pub(super) fn signal_conditions<R: Runtime>(on: &Fixture<R>) -> Verdict {
    let signal = on.signal(-2)?;
    for (condition, met, unmet) in [
        (Condition::Equal, -2, 2),
        (Condition::NotEqual, 2, -2),
        (Condition::Less, 1, -2),
        (Condition::AtLeast, -2, 1),
    ] {
        let value = signal.wait(condition, met, PATIENCE.into(), Acquire)?;
        same(&format!("the value that met {condition:?} {met}"), value, -2)?;
        let start = Instant::now();
        let ending = signal.wait(condition, unmet, GLANCE.into(), Acquire).map_err(|e| e.kind());
        same(&format!("a wait for {condition:?} {unmet}"), ending, Err(ErrorKind::TimedOut))?;
        ensure("a wait lasts until its deadline", start.elapsed() >= GLANCE)?;
    }
    Ok(())
}

pub(super) fn signals_between_threads<R: Runtime>(on: &Fixture<R>) -> Verdict {
    const TURNS: i64 = 200;
    let signal = on.signal(0)?;
    let play = |first: i64| {
        (first..TURNS).step_by(2).try_for_each(|turn| {
            signal.wait(Condition::Equal, turn, PATIENCE.into(), Acquire)?;
            signal.update(SignalOp::Add, 1, Release);
            Verdict::Ok(())
        })
    };
    thread::scope(|scope| {
        let other = scope.spawn(|| play(1));
        play(0).and(other.join().expect("a player does not panic"))
    })?;
    same("the number of turns taken", signal.load(Acquire), TURNS)
}

pub(super) fn signal_handlers<R: Runtime>(on: &Fixture<R>) -> Verdict {
    let signal = on.signal(5)?;
    let (sender, calls) = mpsc::channel();
    let mut wants_more = true;
    let handler = move |value| sender.send(value).is_ok() && std::mem::take(&mut wants_more);
    signal.watch(Condition::Less, 3, Box::new(handler))?;
    signal.store(3, Release);
    same("a call before the condition holds", calls.recv_timeout(GLANCE).ok(), None)?;
    signal.store(2, Release);
    same("the first call's value", calls.recv_timeout(PATIENCE).ok(), Some(2))?;
    same("the call that it asked for", calls.recv_timeout(PATIENCE).ok(), Some(2))?;
    signal.store(1, Release);
    same("a call after it asked for no more", calls.recv_timeout(GLANCE).ok(), None)
}
