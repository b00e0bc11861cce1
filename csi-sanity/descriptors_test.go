// Package sanity pins the official CSI test suite and sidecars as tools, and checks
// Cistern's own protobuf declarations against the official ones.
package sanity

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bufbuild/protocompile"
	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/reflect/protoreflect"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

// facts lists everything about some files that a peer on the wire can observe, a line each.
type facts []string

func (f *facts) add(format string, args ...any) { *f = append(*f, fmt.Sprintf(format, args...)) }

func (f *facts) addFile(file protoreflect.FileDescriptor) {
	for i := range file.Services().Len() {
		service := file.Services().Get(i)
		f.add("service %s", service.FullName())
		for j := range service.Methods().Len() {
			m := service.Methods().Get(j)
			f.add("rpc %s(%s stream=%t) returns (%s stream=%t)", m.FullName(),
				m.Input().FullName(), m.IsStreamingClient(), m.Output().FullName(), m.IsStreamingServer())
		}
	}
	f.addTypes(file.Messages(), file.Enums())
}

func (f *facts) addTypes(messages protoreflect.MessageDescriptors, enums protoreflect.EnumDescriptors) {
	for i := range enums.Len() {
		enum := enums.Get(i)
		for j := range enum.Values().Len() {
			value := enum.Values().Get(j)
			f.add("enum %s %s = %d", enum.FullName(), value.Name(), value.Number())
		}
	}
	for i := range messages.Len() {
		message := messages.Get(i)
		f.add("message %s", message.FullName())
		for j := range message.Fields().Len() {
			f.addField(message.Fields().Get(j))
		}
		f.addTypes(message.Messages(), message.Enums())
	}
}

func (f *facts) addField(field protoreflect.FieldDescriptor) {
	kind := field.Kind().String()
	if message := field.Message(); message != nil {
		kind = string(message.FullName())
	} else if enum := field.Enum(); enum != nil {
		kind = string(enum.FullName())
	}
	if oneof := field.ContainingOneof(); oneof != nil {
		kind += " in oneof " + string(oneof.Name())
	}
	f.add("field %s = %d: %s %s", field.FullName(), field.Number(), field.Cardinality(), kind)
}

// differences compiles the given sources and reports what only they, or only the official files, declare.
func differences(t *testing.T, sources map[string]string) []string {
	t.Helper()
	var names []string
	for name := range sources {
		names = append(names, name)
	}
	resolver := &protocompile.SourceResolver{Accessor: protocompile.SourceAccessorFromMap(sources)}
	compiler := protocompile.Compiler{Resolver: protocompile.WithStandardImports(resolver)}
	files, err := compiler.Compile(context.Background(), names...)
	if err != nil {
		t.Fatal(err)
	}

	var ours, official facts
	for _, file := range files {
		ours.addFile(file)
	}
	official.addFile((&csi.Volume{}).ProtoReflect().Descriptor().ParentFile())
	official.addFile((&registration.PluginInfo{}).ProtoReflect().Descriptor().ParentFile())

	var found []string
	for _, fact := range official {
		if !slices.Contains(ours, fact) {
			found = append(found, "missing: "+fact)
		}
	}
	for _, fact := range ours {
		if !slices.Contains(official, fact) {
			found = append(found, "not official: "+fact)
		}
	}
	return found
}

func readSources(t *testing.T) map[string]string {
	t.Helper()
	const root = "../proto/"
	sources := map[string]string{}
	err := filepath.WalkDir(root, func(path string, entry os.DirEntry, err error) error {
		// Cistern's own services have no official counterpart.
		if path == root+"cistern" {
			return filepath.SkipDir
		}
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := os.ReadFile(path)
		sources[strings.TrimPrefix(path, root)] = string(text)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return sources
}

func TestDeclarationsMatchTheOfficialOnes(t *testing.T) {
	for _, difference := range differences(t, readSources(t)) {
		t.Error(difference)
	}
}

func TestAChangedFieldNumberIsNoticed(t *testing.T) {
	sources := readSources(t)
	const file = "csi/common.proto"
	sources[file] = strings.Replace(sources[file], "limit_bytes = 2", "limit_bytes = 3", 1)
	if found := differences(t, sources); len(found) != 2 {
		t.Errorf("want the old field missing and the new one unofficial, got %q", found)
	}
}
