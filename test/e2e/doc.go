// Package e2e looks at the real scheduler as its users do. The tests that need chromium, prometheus or promtool
// on the PATH have the build tag e2e.
package e2e
