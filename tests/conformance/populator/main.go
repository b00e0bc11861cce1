// Populator stands in for the image hello-populator, which one spec deploys. Like any volume populator, it fills a
// claim of its own, hands that claim's PersistentVolume to the user's claim, and deletes its own.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"log"
	"path"
	"time"

	core "k8s.io/api/core/v1"
	storage "k8s.io/api/storage/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

const selectedNode = "volume.kubernetes.io/selected-node"

var (
	namespace = flag.String("namespace", "", "where its own claims and pods go")
	image     = flag.String("image-name", "", "an image with a shell, for the pods that write")
	_         = flag.String("mode", "", "ignored; the spec passes it")
	_         = flag.String("http-endpoint", "", "ignored; the spec passes it")

	hellos = schema.GroupVersionResource{Group: "hello.example.com", Version: "v1alpha1", Resource: "hellos"}
)

type populator struct {
	api     kubernetes.Interface
	sources dynamic.NamespaceableResourceInterface
}

func main() {
	flag.Parse()
	config, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	p := populator{kubernetes.NewForConfigOrDie(config), dynamic.NewForConfigOrDie(config).Resource(hellos)}
	ctx := context.Background()
	for range time.Tick(2 * time.Second) {
		claims, err := p.api.CoreV1().PersistentVolumeClaims("").List(ctx, meta.ListOptions{})
		if err != nil {
			log.Print(err)
			continue
		}
		for _, claim := range claims.Items {
			if source := claim.Spec.DataSourceRef; source == nil || source.Kind != "Hello" {
				continue
			}
			if err := p.step(ctx, &claim); err != nil {
				log.Printf("claim %s: %v", claim.Name, err)
			}
		}
	}
}

// step takes a claim one step further. The helper claim and its pod have the same name.
func (p populator) step(ctx context.Context, claim *core.PersistentVolumeClaim) error {
	name := "prime-" + string(claim.UID)
	claims, pods := p.api.CoreV1().PersistentVolumeClaims(*namespace), p.api.CoreV1().Pods(*namespace)
	helper, noHelper := claims.Get(ctx, name, meta.GetOptions{})
	pod, noPod := pods.Get(ctx, name, meta.GetOptions{})
	isBound := claim.Spec.VolumeName != ""
	switch {
	case isBound && noPod == nil:
		return pods.Delete(ctx, name, meta.DeleteOptions{})
	case isBound && noHelper == nil:
		return claims.Delete(ctx, name, meta.DeleteOptions{})
	case isBound:
		return nil
	case noHelper != nil:
		return p.createHelper(ctx, claim, name)
	case noPod != nil:
		return p.createWriter(ctx, claim, name)
	case pod.Status.Phase == core.PodSucceeded:
		return p.handOver(ctx, helper.Spec.VolumeName, claim)
	}
	return nil
}

func (p populator) createHelper(ctx context.Context, claim *core.PersistentVolumeClaim, name string) error {
	class, err := p.api.StorageV1().StorageClasses().Get(ctx, *claim.Spec.StorageClassName, meta.GetOptions{})
	if err != nil {
		return err
	}
	helper := core.PersistentVolumeClaim{ObjectMeta: meta.ObjectMeta{Name: name}, Spec: claim.Spec}
	helper.Spec.DataSource, helper.Spec.DataSourceRef = nil, nil
	if node := claim.Annotations[selectedNode]; node != "" {
		helper.Annotations = map[string]string{selectedNode: node}
	} else if *class.VolumeBindingMode == storage.VolumeBindingWaitForFirstConsumer {
		return nil
	}
	_, err = p.api.CoreV1().PersistentVolumeClaims(*namespace).Create(ctx, &helper, meta.CreateOptions{})
	return err
}

func (p populator) createWriter(ctx context.Context, claim *core.PersistentVolumeClaim, name string) error {
	hello, err := p.sources.Namespace(claim.Namespace).Get(ctx, claim.Spec.DataSourceRef.Name, meta.GetOptions{})
	if err != nil {
		return err
	}
	spec, _, err := unstructured.NestedStringMap(hello.Object, "spec")
	if err != nil {
		return err
	}
	volume := core.VolumeSource{PersistentVolumeClaim: &core.PersistentVolumeClaimVolumeSource{ClaimName: name}}
	pod := core.Pod{ObjectMeta: meta.ObjectMeta{Name: name}, Spec: core.PodSpec{
		NodeName:      claim.Annotations[selectedNode],
		RestartPolicy: core.RestartPolicyOnFailure,
		Volumes:       []core.Volume{{Name: "data", VolumeSource: volume}},
		Containers: []core.Container{{
			Name:         "write",
			Image:        *image,
			Command:      []string{"sh", "-c", `echo "$0" >"$1"`, spec["fileContents"], path.Join("/data", spec["fileName"])},
			VolumeMounts: []core.VolumeMount{{Name: "data", MountPath: "/data"}},
		}},
	}}
	_, err = p.api.CoreV1().Pods(*namespace).Create(ctx, &pod, meta.CreateOptions{})
	return err
}

func (p populator) handOver(ctx context.Context, volume string, claim *core.PersistentVolumeClaim) error {
	owner := core.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID, ResourceVersion: claim.ResourceVersion}
	patch, err := json.Marshal(map[string]any{"spec": map[string]any{"claimRef": owner}})
	if err != nil {
		return err
	}
	_, err = p.api.CoreV1().PersistentVolumes().Patch(ctx, volume, types.MergePatchType, patch, meta.PatchOptions{})
	return err
}
