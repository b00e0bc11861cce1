//! The backup targets that a process knows, and their secrets. Secrets are read at each use, so they can be replaced
//! while the process runs.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use super::{
    bucket::{Bucket, Patience},
    error::{BackupError, Result},
};
use crate::{
    model::{config::backup_target::TargetConfig, id::random_token, source::credentials::Secret},
    web::transport::Transport,
    work::{rate_limit::RateLimit, tasks::locked},
};

const MAX_SECRET_BYTES: u64 = 1 << 20;
/// The transport wants a deadline, and a bucket's `Patience` has the real one.
const FAR_AWAY: Duration = Duration::from_hours(24 * 365);

type SecretData = BTreeMap<String, Vec<u8>>;

pub struct Targets {
    holder: String,
    all: Mutex<Vec<Arc<Target>>>,
}

pub struct Target {
    pub config: TargetConfig,
    /// The Secret's data, for a command that runs where `secretDir` is not.
    secret: Option<SecretData>,
    limit: Option<Arc<RateLimit>>,
    holder: String,
}

/// An open target.
#[derive(Clone)]
pub struct Session {
    pub bucket: Bucket,
    pub is_read_only: bool,
    pub(super) password: Secret,
    /// Goes into locks. Only one process at a time has this name, so it may break the locks of those before it.
    pub(super) holder: String,
}

impl Targets {
    pub fn new(holder: String, configs: Vec<TargetConfig>) -> Arc<Self> {
        let targets = Self { holder, all: Mutex::default() };
        targets.configure(configs);
        Arc::new(targets)
    }

    /// The targets of a command that finds each one's secrets in its `secretDir`.
    pub fn for_command_with_files(configs: Vec<TargetConfig>) -> Arc<Self> {
        Self::new(random_token(), configs)
    }

    /// The targets of a command, each with the data of its Secret.
    pub fn for_command(targets: Vec<(TargetConfig, SecretData)>) -> Arc<Self> {
        let holder = random_token();
        let all = targets.into_iter().map(|(config, secret)| Target::new(config, Some(secret), &holder)).collect();
        Arc::new(Self { holder, all: Mutex::new(all) })
    }

    /// Replaces the targets. Work that has begun keeps its old one.
    pub fn configure(&self, configs: Vec<TargetConfig>) {
        let mut all = locked(&self.all);
        let target_for = |config: TargetConfig| {
            let same = all.iter().find(|target| target.config == config).cloned();
            same.unwrap_or_else(|| Target::new(config, None, &self.holder))
        };
        *all = configs.into_iter().map(target_for).collect();
    }

    pub fn all(&self) -> Vec<Arc<Target>> {
        locked(&self.all).clone()
    }

    pub fn named(&self, name: &str) -> Result<Arc<Target>> {
        let all = self.all();
        all.iter().find(|target| target.config.name == name).cloned().ok_or_else(|| BackupError::NoSuchTarget {
            name: name.into(),
            known: all.iter().map(|target| target.config.name.clone()).collect(),
        })
    }
}

impl Target {
    fn new(config: TargetConfig, secret: Option<SecretData>, holder: &str) -> Arc<Self> {
        let limit = config.bandwidth().ok().flatten().map(|rate| Arc::new(RateLimit::new(rate.0)));
        Arc::new(Self { config, secret, limit, holder: holder.into() })
    }

    /// Reads the secrets, and sends nothing yet. Must be called on one of the runtime's blocking threads.
    pub fn open(&self, patience: Patience) -> Result<Session> {
        let mut place = self.config.place().map_err(|problem| self.unusable(problem))?;
        place.keys = Some((self.required("accessKey")?, self.required("secretKey")?.into()));
        let password = self.required("password")?.into();
        let transport = Transport::new(self.optional("caCertificate")?.as_deref(), Instant::now() + FAR_AWAY);
        let mut transport = transport.map_err(|error| self.unusable(error.to_string()))?;
        transport.upload_limit.clone_from(&self.limit);
        let bucket = Bucket::new(&self.config.name, &place, transport, patience);
        Ok(Session { bucket, is_read_only: self.config.read_only, password, holder: self.holder.clone() })
    }

    fn required(&self, key: &str) -> Result<String> {
        self.optional(key)?.ok_or_else(|| {
            let (secret, needed) = (self.config.secret_dir.display(), "accessKey, secretKey and password");
            self.unusable(format!("its Secret, at {secret}, is missing or has no {key}; give it the keys {needed}"))
        })
    }

    /// Trims the value as restic trims a password file, so that both read one file alike.
    fn optional(&self, key: &str) -> Result<Option<String>> {
        let text = match &self.secret {
            Some(secret) => io::read_to_string(secret.get(key).map_or(&[][..], Vec::as_slice)),
            None => File::open(self.config.secret_dir.join(key))
                .and_then(|file| io::read_to_string(file.take(MAX_SECRET_BYTES))),
        };
        match text {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(self.unusable(format!("the {key} of its Secret cannot be read: {error}"))),
            Ok(text) => Ok(Some(text.trim_start_matches('\u{feff}').trim().to_owned()).filter(|text| !text.is_empty())),
        }
    }

    fn unusable(&self, problem: String) -> BackupError {
        BackupError::Unusable { target: self.config.name.clone(), problem }
    }
}

impl Session {
    pub fn check_writable(&self) -> Result<()> {
        if self.is_read_only { Err(self.bucket.unusable("it is readOnly; use another target")) } else { Ok(()) }
    }
}
