//! Builds the Kubernetes objects of a topology as JSON: a ConfigMap for each version, a Deployment,
//! a PodDisruptionBudget, and an optional HorizontalPodAutoscaler. The Secret is only referred to,
//! and is the user's to create. Nothing here contacts a cluster.
//!
//! `kubernetes/mod.rs` applies these objects, or prints them for `submit --dry-run`. They are also
//! the only record of a topology's versions and goal, which are read back from the labels,
//! annotations and data set here.

use serde_json::{Value, json};

use crate::app::deploy::{Goal, STOP_GRACE, ScaleSignal, Version};
use crate::base::Result;
use crate::config::DEFAULT_FILE;
use crate::setup::STATE_DIR_VARIABLE;

/// The label selector for all objects that rainband has created.
pub(super) const MANAGED_BY: &str = "app.kubernetes.io/managed-by=rainband";
/// The label that holds the topology's name.
pub(super) const NAME: &str = "app.kubernetes.io/name";
/// The version number: a label of Pods and ConfigMaps, and an annotation of the Deployment.
pub(super) const VERSION: &str = "rainband/version";
/// An annotation of the Deployment: `Goal::workers`, which is kept while the topology is
/// deactivated.
pub(super) const WORKERS: &str = "rainband/workers";
/// An annotation of the Deployment: `Goal::autoscale`, as JSON.
pub(super) const AUTOSCALE: &str = "rainband/autoscale";
/// An annotation of a version's ConfigMap: its `VersionOutcome`, as JSON.
pub(super) const OUTCOME: &str = "rainband/outcome";

/// Where the image has the program.
pub(super) const PROGRAM: &str = "/usr/local/bin/topology";
/// Where the ConfigMap and the Secret are mounted.
const SETTINGS: &str = "/etc/topology";
/// Where a worker keeps the state that does not fit in memory.
const STATE: &str = "/var/cache/rainband";
const USER: u32 = 10001;
/// How long a new Pod must stay ready before the rollout goes on. A consumer group moves partitions in
/// two rounds, so a new worker is briefly ready before it has any. This time outlasts the previous
/// owner's drain and the next probe.
pub(super) const MIN_READY_SECONDS: u32 = 10;

pub(super) fn selector(name: &str) -> String {
    format!("{MANAGED_BY},{NAME}={name}")
}

pub(super) fn config_map_name(name: &str, number: u64) -> String {
    format!("{name}-v{number}")
}

/// Returns the flag that names the settings within a Pod.
pub(super) fn config_flag() -> String {
    format!("--config={SETTINGS}/{DEFAULT_FILE}")
}

fn labels(version: &Version) -> Value {
    json!({ NAME: version.name, "app.kubernetes.io/managed-by": "rainband" })
}

fn versioned_labels(version: &Version) -> Value {
    let mut labels = labels(version);
    labels[VERSION] = version.number.to_string().into();
    labels
}

pub(super) fn config_map(version: &Version) -> Result<Value> {
    Ok(json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": { "name": config_map_name(&version.name, version.number), "labels": versioned_labels(version) },
        "immutable": true,
        "data": version.files()?,
    }))
}

/// Returns the Deployment and the PodDisruptionBudget.
pub(super) fn workload(version: &Version, goal: Goal, current_replicas: u32) -> [Value; 2] {
    let strategy = match version.one_worker {
        Some(_) => json!({ "type": "Recreate" }),
        None => {
            json!({ "type": "RollingUpdate", "rollingUpdate": { "maxSurge": 1, "maxUnavailable": 0 } })
        }
    };
    let deployment = json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {
            "name": version.name,
            "labels": labels(version),
            "annotations": { VERSION: version.number.to_string(), WORKERS: goal.workers.to_string(), AUTOSCALE: json!(goal.autoscale).to_string() },
        },
        "spec": {
            "replicas": replicas(goal, current_replicas),
            "selector": { "matchLabels": labels(version) },
            "strategy": strategy,
            "minReadySeconds": MIN_READY_SECONDS,
            "revisionHistoryLimit": 2,
            "template": pod(version),
        },
    });
    let budget = json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": { "name": version.name, "labels": labels(version) },
        "spec": { "maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow", "selector": { "matchLabels": labels(version) } },
    });
    [deployment, budget]
}

/// Returns the patch that applies `goal` to a Deployment that has the right version already.
pub(super) fn scale(goal: Goal, current_replicas: u32) -> Value {
    json!({
        "metadata": { "annotations": { WORKERS: goal.workers.to_string(), AUTOSCALE: json!(goal.autoscale).to_string() } },
        "spec": { "replicas": replicas(goal, current_replicas) },
    })
}

/// Keeps the count that an autoscaler has chosen, within the goal's bounds. An autoscaler ignores a
/// Deployment with zero replicas, so a deactivated topology stays stopped.
fn replicas(goal: Goal, current_replicas: u32) -> u32 {
    if goal.active { current_replicas.min(goal.max_workers()).max(goal.workers) } else { 0 }
}

pub(super) fn autoscaler(version: &Version, goal: Goal) -> Option<Value> {
    let scale = goal.autoscale?;
    let metric = match scale.signal {
        ScaleSignal::CpuPercent(percent) => json!({
            "type": "Resource",
            "resource": { "name": "cpu", "target": { "type": "Utilization", "averageUtilization": percent } },
        }),
        ScaleSignal::LagSeconds(seconds) => json!({
            "type": "Pods",
            "pods": {
                "metric": {
                    "name": "rainband_worker_lag_seconds",
                    "selector": { "matchExpressions": [{ "key": "waiting", "operator": "NotIn", "values": ["true"] }] },
                },
                "target": { "type": "AverageValue", "averageValue": seconds.to_string() },
            },
        }),
    };
    Some(json!({
        "apiVersion": "autoscaling/v2",
        "kind": "HorizontalPodAutoscaler",
        "metadata": { "name": version.name, "labels": labels(version) },
        "spec": {
            "scaleTargetRef": { "apiVersion": "apps/v1", "kind": "Deployment", "name": version.name },
            "minReplicas": goal.workers,
            "maxReplicas": scale.max,
            "metrics": [metric],
            // Scale slowly, because each change closes the open files, moves state, and briefly
            // adds to the lag.
            "behavior": {
                "scaleUp": { "stabilizationWindowSeconds": 60, "policies": [{ "type": "Percent", "value": 100, "periodSeconds": 120 }] },
                "scaleDown": { "stabilizationWindowSeconds": 900, "policies": [{ "type": "Percent", "value": 20, "periodSeconds": 300 }] },
            },
        },
    }))
}

/// Returns the Deployment's Pod template.
fn pod(version: &Version) -> Value {
    let configured = version.monitoring.http.filter(|address| address.port() != 0);
    // The kubelet's probes come from outside the Pod.
    let host = if configured.is_some_and(|address| address.is_ipv6()) { "[::]" } else { "0.0.0.0" };
    let port = configured.map_or(9100, |address| address.port());
    let secret = version.pod.secret.as_ref().unwrap_or(&version.name);
    let is_optional = version.pod.secret.is_none();
    // Client libraries and the allocator use memory beyond what the two settings limit.
    let budgeted_bytes = version.memory * 2 + version.state_memory.unwrap_or(256 << 20);
    let memory =
        version.pod.memory.clone().unwrap_or(format!("{}Mi", (budgeted_bytes >> 20) + 256));
    let probe = |path, period: u32, failures: u32| {
        json!({
            "httpGet": { "path": path, "port": "http" },
            "periodSeconds": period,
            "timeoutSeconds": 5,
            "failureThreshold": failures,
        })
    };
    let container = json!({
        "name": "worker",
        "image": version.program,
        "command": [PROGRAM],
        "args": ["run", "--submitted", "--json", config_flag(), format!("--set=worker.http={host}:{port}")],
        "env": [{ "name": STATE_DIR_VARIABLE, "value": STATE }],
        "envFrom": [{ "secretRef": { "name": secret, "optional": is_optional } }],
        "ports": [{ "name": "http", "containerPort": port }],
        "readinessProbe": probe("/readyz", 2, 1),
        "livenessProbe": probe("/healthz", 10, 6),
        "resources": {
            "requests": { "cpu": version.pod.cpu.as_deref().unwrap_or("1"), "memory": memory },
            "limits": { "memory": memory },
        },
        "securityContext": { "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": { "drop": ["ALL"] } },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [
            { "name": "settings", "mountPath": SETTINGS, "readOnly": true },
            { "name": "state", "mountPath": STATE },
            { "name": "tmp", "mountPath": "/tmp" },
        ],
    });
    let settings = [
        json!({ "configMap": { "name": config_map_name(&version.name, version.number) } }),
        json!({ "secret": { "name": secret, "optional": is_optional } }),
    ];
    json!({
        "metadata": {
            "labels": versioned_labels(version),
            "annotations": { "prometheus.io/scrape": "true", "prometheus.io/port": port.to_string() },
        },
        "spec": {
            "terminationGracePeriodSeconds": STOP_GRACE.as_secs(),
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "securityContext": { "runAsNonRoot": true, "runAsUser": USER, "runAsGroup": USER, "seccompProfile": { "type": "RuntimeDefault" } },
            "containers": [container],
            "volumes": [
                { "name": "settings", "projected": { "sources": settings } },
                // State on disk is only a cache. This volume survives a container's restart, but
                // not its Pod.
                { "name": "state", "emptyDir": {} },
                { "name": "tmp", "emptyDir": {} },
            ],
        },
    })
}
