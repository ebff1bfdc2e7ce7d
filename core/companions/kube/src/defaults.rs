//! Following the file of defaults.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use handclasp::Diagnostics;
use handclasp::config::ConfigBuilder;

use crate::message::{Link, Message};

pub(crate) struct DefaultsFile {
    pub(crate) path: PathBuf,
    pub(crate) adjust: Box<dyn Fn(ConfigBuilder) -> ConfigBuilder + Send + Sync>,
}

impl DefaultsFile {
    pub(crate) fn load(&self) -> Result<ConfigBuilder, Diagnostics> {
        let defaults = (self.adjust)(ConfigBuilder::defaults_from_yaml_file(&self.path)?);
        // Some faults show only once a port follows it.
        defaults.check_defaults_against(&defaults).map(|()| defaults)
    }

    /// Never ends. A change counts once it has stood for a second, since half a file may ask for less than the whole.
    pub(crate) async fn follow(self, link: Link, mut loaded: Option<Vec<u8>>) {
        let (this, mut last) = (Arc::new(self), loaded.clone());
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let now = std::fs::read(&this.path).ok();
            if std::mem::replace(&mut last, now.clone()) == now && now != loaded {
                let file = this.clone();
                let Ok(outcome) = tokio::task::spawn_blocking(move || file.load()).await else { continue };
                link.send(Message::Defaults(outcome.map(Box::new)));
                loaded = now;
            }
        }
    }
}
