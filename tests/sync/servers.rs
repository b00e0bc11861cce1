//! The servers. Each runs on a free port of loopback until it is dropped.

use std::{
    fs::{self, File},
    net::{TcpListener, TcpStream},
    os::unix::process::CommandExt,
    process::{Child, Command},
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};

use crate::support::{PASSWORD, Site};

pub struct Server {
    process: Child,
    log: String,
    pub port: u16,
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn unpacked(path: &str) -> String {
    format!("{}/{path}", std::env::var("CISTERN_SERVERS").expect("these tests need servers: run `make sync-tests`"))
}

/// The limit only keeps a failure from hanging.
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_mins(2), "never saw {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

impl Server {
    fn start(site: &Site, mut command: Command, port: u16) -> Self {
        let log = site.path(&format!("server-{port}.log"));
        let file = File::create(&log).unwrap();
        let process = command
            .current_dir(&site.home)
            .process_group(0)
            .stdout(file.try_clone().unwrap())
            .stderr(file)
            .spawn()
            .unwrap();
        let mut server = Self { process, log, port };
        eventually("the server listen", || {
            assert_eq!(server.process.try_wait().unwrap(), None, "the server exited");
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        server
    }

    /// Serves `www/`, and its repositories under `/git/`. `/git/` and `/private/` need the user `me`.
    /// With `tls`, its certificate is for `localhost`, from the authority in `ca.crt`.
    pub fn web(site: &Site, tls: bool) -> Self {
        if tls {
            site.sh("key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
                     openssl req -x509 $key -subj /CN=authority -keyout ca.key -out ca.crt
                     openssl req -x509 $key -subj /CN=localhost -keyout web.key -out web.crt -CA ca.crt -CAkey ca.key \
                       -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost");
        }
        Self::lighttpd(site, tls)
    }

    /// With the certificate that the test has put in `web.crt` and `web.key`.
    pub fn web_with_own_certificate(site: &Site) -> Self {
        Self::lighttpd(site, true)
    }

    fn lighttpd(site: &Site, tls: bool) -> Self {
        let (port, home) = (free_port(), &site.home);
        fs::write(site.path("users"), format!("me:{PASSWORD}\n")).unwrap();
        let tls = if tls {
            format!("ssl.engine = \"enable\"\nssl.pemfile = \"{home}/web.crt\"\nssl.privkey = \"{home}/web.key\"")
        } else {
            String::new()
        };
        let backend = site.sh("echo $(git --exec-path)/git-http-backend");
        let config = format!(
            r#"server.bind = "127.0.0.1"
            server.port = {port}
            server.document-root = "{home}/www"
            server.stat-cache-engine = "disable"
            server.modules = ("mod_openssl", "mod_redirect", "mod_auth", "mod_authn_file", "mod_alias", "mod_setenv", "mod_cgi", "mod_accesslog")
            mimetype.assign = ("" => "application/octet-stream")
            accesslog.filename = "| exec cat >>{home}/access-{port}"
            accesslog.format = "%U %b"
            auth.backend = "plain"
            auth.backend.plain.userfile = "{home}/users"
            url.redirect = ("^/moved/(.*)" => "/$1", "^/downgrade" => "http://127.0.0.1:{port}/?token=hunter2", "^/loop" => "/loop")
            {tls}
            $HTTP["url"] =~ "^/(git|private)/" {{
              auth.require = ("" => ("method" => "basic", "realm" => "test", "require" => "valid-user"))
            }}
            $HTTP["url"] =~ "^/git/" {{
              alias.url = ("/git" => "{backend}")
              cgi.assign = ("" => "")
              setenv.set-environment = ("GIT_PROJECT_ROOT" => "{home}/www", "GIT_HTTP_EXPORT_ALL" => "1", "PATH" => "/usr/bin:/bin")
            }}
            $HTTP["url"] =~ "^/untagged/" {{
              static-file.etags = "disable"
            }}
            "#
        );
        fs::write(site.path(&format!("web-{port}.conf")), config).unwrap();
        let mut command = Command::new(unpacked("usr/sbin/lighttpd"));
        command.args(["-D", "-m", &unpacked("usr/lib/lighttpd"), "-f", &format!("web-{port}.conf")]);
        Self::start(site, command, port)
    }

    /// How many bytes of content the web server has sent since this was last asked.
    pub fn sent(&self, site: &Site) -> u64 {
        let log = site.path(&format!("access-{}", self.port));
        // It logs in order, so once this request shows, all earlier ones do.
        let scheme = if fs::exists(site.path("web.crt")).unwrap() { "https" } else { "http" };
        site.sh(&format!("curl -sk --noproxy '*' -o /dev/null {scheme}://127.0.0.1:{}/end", self.port));
        eventually("the log", || fs::read_to_string(&log).unwrap_or_default().contains("/end "));
        let text = fs::read_to_string(&log).unwrap();
        fs::write(log, "").unwrap();
        text.lines()
            .filter(|line| !line.starts_with("/end "))
            .filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok())
            .sum()
    }

    /// Admits `tenant`, by `PASSWORD` or by the key in `key`. Its accounts exist only in its own mount namespace.
    pub fn ssh(site: &Site, port: Option<u16>) -> Self {
        let (port, home) = (port.unwrap_or_else(free_port), &site.home);
        fs::write(site.path("password"), PASSWORD).unwrap();
        site.sh(&format!(
            r#"rm -f host_key host_key.pub; ssh-keygen -qt ed25519 -N '' -f host_key; [[ -e key ]] || ssh-keygen -qt ed25519 -N '' -f key
               printf '%s\n' root:x:0:0::/:/bin/sh sshd:x:990:990::/:/bin/false tenant:x:1000:1000::{home}:/bin/sh >passwd
               echo "tenant:$(openssl passwd -6 -in password):19000::::::" >shadow
               printf '%s\n' 'ListenAddress 127.0.0.1:{port}' 'HostKey {home}/host_key' 'AuthorizedKeysFile {home}/key.pub' \
                 'StrictModes no' 'PidFile none' 'LogLevel verbose' >sshd.conf"#
        ));
        let enter = "mount --bind passwd /etc/passwd && mount --bind shadow /etc/shadow && mount -t tmpfs run /run && \
                     mkdir /run/sshd && exec $0 -D -e -f $PWD/sshd.conf";
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-c", enter, &unpacked("usr/sbin/sshd")]);
        Self::start(site, command, port)
    }

    pub fn known_host(&self, site: &Site) -> String {
        format!("[127.0.0.1]:{} {}", self.port, site.sh("cat host_key.pub"))
    }

    /// Admits the access key `me` with the secret key `hunter2`.
    pub fn s3(site: &Site) -> Self {
        let identity = serde_json::json!({"name": "me", "credentials": [{"accessKey": "me", "secretKey": "hunter2"}], "actions": ["Admin", "Read", "Write", "List"]});
        fs::write(site.path("s3.json"), serde_json::json!({"identities": [identity]}).to_string()).unwrap();
        // The tests have a network namespace of their own, so its many usual ports are free.
        let mut command = Command::new("weed");
        command.args(["server", "-dir=www", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", "-s3.config=s3.json"]);
        command.args([
            "-master.volumeSizeLimitMB=64",
            "-master.raftHashicorp",
            "-master.electionTimeout=1s",
            "-volume.minFreeSpace=0",
        ]);
        Self::start(site, command, 8333)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.process.id().try_into().unwrap()), Signal::SIGKILL);
        let _ = self.process.wait();
        if std::thread::panicking() {
            let log = fs::read_to_string(&self.log).unwrap_or_default();
            eprintln!("--- end of {}\n{}", self.log, &log[log.floor_char_boundary(log.len().saturating_sub(1500))..]);
        }
    }
}
