//! The manual's PostgreSQL, in a cluster that has its image.

use serde_json::json;

use super::{Namespace, Pod, api::SERVICE_ACCOUNT, examples, objects::secret, wait_for, wait_for_ok};

pub fn start(namespace: Namespace, class: &str) -> Pod {
    wait_for(60, "the default service account", || !namespace.objects(SERVICE_ACCOUNT).find("default").is_null());
    let [mut set] = examples::load("postgres");
    set["spec"]["volumeClaimTemplates"][0]["spec"]["storageClassName"] = class.into();
    namespace.apply([secret("postgres", &json!({"password": "unused"})), set]);
    let database = namespace.await_pod("postgres-0");
    wait_for_ok(600, "PostgreSQL to answer", || database.try_run("pg_isready"));
    database
}

pub fn sql(database: &Pod, statements: &str) -> String {
    database.run(&format!("psql -Atq -v ON_ERROR_STOP=1 -c \"{statements}\""))
}
