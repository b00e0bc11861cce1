// Package conformance runs Kubernetes' external storage suite, and keeps a journal so that a run can go on later.
package conformance

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"k8s.io/kubernetes/test/e2e/framework"
	"k8s.io/kubernetes/test/e2e/framework/config"
	"k8s.io/kubernetes/test/e2e/framework/testfiles"
	_ "k8s.io/kubernetes/test/e2e/storage/external"
	manifests "k8s.io/kubernetes/test/e2e/testing-manifests"
)

var (
	journal = flag.String("journal", "", "the file that gets a line for each spec: its outcome, its name and any reason")
	done    = flag.String("done", "", "a file with the names of the specs to leave out, one on each line")
)

func TestMain(m *testing.M) {
	// The driver's definition is read while the flags are parsed, and names other files.
	testfiles.AddFileSource(testfiles.RootFileSource{Root: "."})
	testfiles.AddFileSource(manifests.GetE2ETestingManifestsFS())
	config.CopyFlags(config.Flags, flag.CommandLine)
	framework.RegisterCommonFlags(flag.CommandLine)
	framework.RegisterClusterFlags(flag.CommandLine)
	flag.Parse()
	framework.AfterReadingAllFlags(&framework.TestContext)
	os.Exit(m.Run())
}

func TestExternalStorage(t *testing.T) {
	names, err := os.ReadFile(*done)
	if err != nil {
		t.Fatal(err)
	}
	suite, reporter := framework.CreateGinkgoConfig()
	for name := range strings.Lines(string(names)) {
		suite.SkipStrings = append(suite.SkipStrings, regexp.QuoteMeta(strings.TrimSuffix(name, "\n"))+"$")
	}
	gomega.RegisterFailHandler(framework.Fail)
	// The framework's preview of the specs drops a hook that is registered earlier.
	ginkgo.ReportAfterEach(record)
	ginkgo.RunSpecs(t, "External storage", suite, reporter)
}

func record(report ginkgo.SpecReport) {
	// A spec that a filter has left out has not been tried.
	if report.NumAttempts == 0 {
		return
	}
	file, err := os.OpenFile(*journal, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o644)
	framework.ExpectNoError(err)
	reason := strings.Join(strings.Fields(report.Failure.Message), " ")
	_, err = fmt.Fprintf(file, "%s\t%s\t%.300s\n", report.State, report.FullText(), reason)
	framework.ExpectNoError(err)
	framework.ExpectNoError(file.Close())
}
