package enrich_test

import (
	"testing"

	"spoor/enrich"
	"spoor/enrich/enrichtest"
	"spoor/store/storetest"
)

func TestStoreLibraryConformance(t *testing.T) {
	enrichtest.Run(t, func(*testing.T) enrich.Library { return enrich.NewStoreLibrary(storetest.NewMemory()) })
}
