package main

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"syscall"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
)

var always = context.Background()

// A driver is a running cistern, in any role.
type driver struct {
	home    string
	process *os.Process
	csi.IdentityClient
	csi.ControllerClient
	csi.NodeClient
}

// start returns once the driver answers. Programs in home/bin come first on its PATH.
func start(role string, flags ...string) *driver {
	home := scratch()
	socket := home + "/csi.sock"
	command := exec.Command(*cistern, append([]string{role, "--endpoint", "unix://" + socket, "--state-dir", home + "/state"}, flags...)...)
	command.Env = append(os.Environ(), "PATH="+directory("%s/bin", home)+":"+os.Getenv("PATH"), "KUBECONFIG="+*lab+"/"+role+".kubeconfig")
	command.Stderr = must(os.Create(home + "/log"))
	check(command.Start())
	later(func() {
		check(command.Process.Signal(syscall.SIGTERM))
		if err := command.Wait(); err != nil {
			panic(fmt.Errorf("%s: %w\n%s", role, err, run("tail", home+"/log")))
		}
	})
	await("the socket of "+role, func() bool { _, err := os.Stat(socket); return err == nil })
	connection := must(grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials())))
	later(func() { check(connection.Close()) })
	d := &driver{home, command.Process, csi.NewIdentityClient(connection), csi.NewControllerClient(connection), csi.NewNodeClient(connection)}
	d.emptyCall()
	return d
}

func configFile(entry string) string {
	path := scratch() + "/config"
	check(os.WriteFile(path, []byte("pools: ["+entry+"]"), 0o600))
	return path
}

func standalone(p pool) *driver { return start("standalone", "--config", configFile(p.fresh())) }

func (d *driver) emptyCall() { must(d.Probe(always, &csi.ProbeRequest{})) }

// mebibytes reads a line such as VmRSS from a process's status.
func mebibytes(pid int, field string) float64 {
	text := must(os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)))
	return must(strconv.ParseFloat(string(regexp.MustCompile(field + `:\s+(\d+)`).FindSubmatch(text)[1]), 64)) / 1024
}

type volume struct {
	*csi.Volume
	capability *csi.VolumeCapability
}

func request(name string, mib int) *csi.CreateVolumeRequest {
	return &csi.CreateVolumeRequest{
		Name:          name,
		CapacityRange: &csi.CapacityRange{RequiredBytes: int64(mib) << 20},
		Parameters:    map[string]string{},
		VolumeCapabilities: []*csi.VolumeCapability{{
			AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}},
			AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER},
		}},
	}
}

func numbered(round int) *csi.CreateVolumeRequest { return request(fmt.Sprint("v", round), volumeMiB) }

// asSmallBlock makes it a request for the cheapest volume there is.
func asSmallBlock(call *csi.CreateVolumeRequest) *csi.CreateVolumeRequest {
	call.CapacityRange.RequiredBytes = 1 << 20
	call.VolumeCapabilities[0].AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	return call
}

// onExport makes it a request for a directory on the guest's own NFS server.
func onExport(call *csi.CreateVolumeRequest, share string) *csi.CreateVolumeRequest {
	maps.Copy(call.Parameters, map[string]string{"server": "127.0.0.1", "share": share})
	call.VolumeCapabilities[0].GetMount().MountFlags = []string{"vers=4.2"}
	return call
}

func export() string {
	share := must(os.MkdirTemp("/srv/nfs", "bench-"))
	later(func() { check(os.RemoveAll(share)) })
	return share
}

// create asks again when it is told that the work is still going on, as the provisioner does.
func (d *driver) create(call *csi.CreateVolumeRequest) volume {
	for range 5 {
		reply, err := d.CreateVolume(always, call)
		if status.Code(err) != codes.Unavailable {
			return volume{must(reply, err).Volume, call.VolumeCapabilities[0]}
		}
	}
	panic("volume " + call.Name + " stays unavailable")
}

func (d *driver) delete(v volume) {
	must(d.DeleteVolume(always, &csi.DeleteVolumeRequest{VolumeId: v.VolumeId}))
}

func (d *driver) staging(v volume) string { return d.home + "/staging-" + v.VolumeId }
func (d *driver) target(v volume) string  { return d.home + "/target-" + v.VolumeId }

func (d *driver) tryStage(v volume) error {
	_, err := d.NodeStageVolume(always, &csi.NodeStageVolumeRequest{
		VolumeId: v.VolumeId, StagingTargetPath: d.staging(v), VolumeCapability: v.capability, VolumeContext: v.VolumeContext,
		Secrets: map[string]string{"passphrase": passphrase},
	})
	return err
}

func (d *driver) publish(v volume) { d.publishAt(v, d.target(v)) }

func (d *driver) publishAt(v volume, target string) {
	must(d.NodePublishVolume(always, &csi.NodePublishVolumeRequest{
		VolumeId: v.VolumeId, StagingTargetPath: d.staging(v), TargetPath: target,
		VolumeCapability: v.capability, VolumeContext: v.VolumeContext,
	}))
}

func (d *driver) unpublish(v volume) {
	must(d.NodeUnpublishVolume(always, &csi.NodeUnpublishVolumeRequest{VolumeId: v.VolumeId, TargetPath: d.target(v)}))
}

func (d *driver) mount(v volume) volume {
	check(d.tryStage(v))
	d.publish(v)
	return v
}

func (d *driver) unmount(v volume) {
	d.unpublish(v)
	d.unstage(v)
}

func (d *driver) unstage(v volume) {
	must(d.NodeUnstageVolume(always, &csi.NodeUnstageVolumeRequest{VolumeId: v.VolumeId, StagingTargetPath: d.staging(v)}))
}
