//! The library's events, as an application's own `tracing` subscriber gets them.

use std::fmt::{Debug, Write};
use std::sync::{Arc, Mutex};

use farside::Window;
use farside_sim::{Device, Simulation};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

#[derive(Default)]
struct Lines(Mutex<Vec<String>>);

impl Subscriber for Lines {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn event(&self, event: &Event) {
        let mut line = format!("{} {}", event.metadata().level(), event.metadata().target());
        event.record(&mut |field: &Field, value: &dyn Debug| {
            write!(line, " {field}={value:?}").unwrap()
        });
        self.0.lock().unwrap().push(line);
    }

    fn new_span(&self, _: &Attributes) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[test]
fn an_applications_subscriber_gets_each_event_with_its_rank() {
    let lines = Arc::<Lines>::default();
    // Global, since other tests of this process reach the same events meanwhile.
    tracing::subscriber::set_global_default(Arc::clone(&lines)).unwrap();
    Simulation::new(Device::VERBS, 2, 1).run(|job, network| {
        let body = |world: &_| {
            let window = Window::<u8>::allocate(world, 1)?;
            window.set_name("watched");
            window.free()
        };
        farside::run_on(job, network, body).unwrap();
    });
    for rank in 0..2 {
        let line = format!("DEBUG farside::window message=released window \"watched\" rank={rank}");
        assert!(lines.0.lock().unwrap().contains(&line), "no `{line}`");
    }
}
