package main

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"

	"github.com/container-storage-interface/spec/lib/go/csi"
)

const (
	claims  = "/api/v1/namespaces/default/persistentvolumeclaims"
	volumes = "/api/v1/persistentvolumes"
	ownAPI  = "/apis/cistern.dev/v1alpha1/"
	nodeKey = "csi.cistern.dev/node"
)

var administrator = sync.OnceValues(func() (*http.Client, string) {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(*lab + "/ca.crt")))
	token, _, _ := strings.Cut(string(must(os.ReadFile(*lab+"/tokens.csv"))), ",")
	return &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true}}, token
})

// post makes an object from a JSON template, and returns its UID.
func post(path, template string, args ...any) string {
	client, token := administrator()
	call := must(http.NewRequest(http.MethodPost, *server+path, bytes.NewReader(fmt.Appendf(nil, template, args...))))
	call.Header = http.Header{"Authorization": {"Bearer " + token}, "Content-Type": {"application/json"}}
	reply := must(client.Do(call))
	defer reply.Body.Close()
	body := must(io.ReadAll(reply.Body))
	if reply.StatusCode != http.StatusCreated {
		panic(fmt.Errorf("%s: %s", path, body))
	}
	var object struct{ Metadata struct{ UID string } }
	check(json.Unmarshal(body, &object))
	return object.Metadata.UID
}

func postNode(name string) {
	post("/api/v1/nodes", `{"metadata": {"name": %q}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}}`, name)
}

// postClaim makes a claim that is bound to volumeName, or to nothing if that is empty.
func postClaim(name, volumeName string) string {
	return post(claims, `{"metadata": {"name": %q, "labels": {"app": "database"},
		"annotations": {"volume.kubernetes.io/storage-provisioner": "csi.cistern.dev"}},
		"spec": {"storageClassName": "bench", "volumeName": %q, "accessModes": ["ReadWriteOnce"],
		"resources": {"requests": {"storage": "32Mi"}}}}`, name, volumeName)
}

func postVolume(name, id, node, claim, claimUID string) {
	post(volumes, `{"metadata": {"name": %q, "annotations": {"pv.kubernetes.io/provisioned-by": "csi.cistern.dev"}},
		"spec": {"storageClassName": "bench", "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "32Mi"},
		"persistentVolumeReclaimPolicy": "Delete", "claimRef": {"namespace": "default", "name": %q, "uid": %q},
		"csi": {"driver": "csi.cistern.dev", "volumeHandle": %q, "volumeAttributes": {"fsType": "ext4"}},
		"nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [{"key": %q, "operator": "In", "values": [%q]}]}]}}}}`,
		name, claim, claimUID, id, nodeKey, node)
}

// A cluster is a controller and one node, which has a name of its own in each case.
type cluster struct {
	name             string
	controller, node *driver
}

func startCluster(name string, p pool) cluster {
	c := startNode(name, p)
	c.startController()
	return c
}

// startNode returns a cluster that has no controller yet.
func startNode(name string, p pool) cluster {
	postNode(name)
	return cluster{name: name, node: start("node", "--node-id", name, "--config", configFile(p.fresh()))}
}

func (c *cluster) startController(flags ...string) {
	c.controller = start("controller", append(flags, "--namespace", "cistern-system")...)
	await("the node's pool", func() bool { return c.controller.capacityOn(c.name) > 0 })
}

func (d *driver) capacityOn(node string) int64 {
	return must(d.GetCapacity(always, &csi.GetCapacityRequest{AccessibleTopology: topology(node)})).AvailableCapacity
}

func topology(node string) *csi.Topology {
	return &csi.Topology{Segments: map[string]string{nodeKey: node}}
}

// claim makes one, and returns what the provisioner would send for it.
func (c cluster) claim(index int) *csi.CreateVolumeRequest {
	name := fmt.Sprint(c.name, "-", index)
	call := request("pvc-"+postClaim(name, ""), volumeMiB)
	call.Parameters = map[string]string{"csi.storage.k8s.io/pvc/name": name, "csi.storage.k8s.io/pvc/namespace": "default"}
	call.AccessibilityRequirements = &csi.TopologyRequirement{Requisite: []*csi.Topology{topology(c.name)}}
	return call
}
