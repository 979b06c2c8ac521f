package schema

import (
	"slices"
	"strings"
)

// role is the meaning of a member's name in its enclosing object.
type role uint8

const (
	otherRole role = iota

	entityRole
	timeRole
	idRole
	revisionRole
	linkedIDRole // the id of another entity type
	derivedRole  // a name reserved for a derived field

	bssidRole
	ssidRole
	connectedRole
	rssiRole
	radioRole
	mccRole
	mncRole
	areaRole
	cellRole

	latRole
	lonRole
	accuracyRole
	sourceRole
	hemisphereRole

	// Values of the following roles are scanned member by member.
	firstNestedRole
	wifiListRole
	cellListRole
	positionObjectRole
)

const positionRoleCount = sourceRole - latRole + 1

func (s *Schema) getEventRole(name string) role {
	switch name {
	case s.Entity:
		return entityRole
	case s.Time:
		return timeRole
	case s.ID:
		return idRole
	case RevisionField:
		return revisionRole
	case PlaceName, DistrictName, ConnectedName, SentField:
		return derivedRole
	case WiFiField:
		return wifiListRole
	case CellField:
		return cellListRole
	case PositionField:
		return positionObjectRole
	}
	if slices.Contains(s.Entities, name) {
		return linkedIDRole
	}
	if r := getPositionRole(name); r != sourceRole {
		return r
	}
	return otherRole
}

var (
	wifiRoles     = map[string]role{"bssid": bssidRole, "ssid": ssidRole, "connected": connectedRole, "rssi": rssiRole}
	cellRoles     = map[string]role{"radio": radioRole, "mcc": mccRole, "mnc": mncRole, "area": areaRole, "cell": cellRole, "rssi": rssiRole}
	positionRoles = map[string]role{
		"lat": latRole, "latitude": latRole, "lon": lonRole, "lng": lonRole, "long": lonRole, "longitude": lonRole, "accuracy": accuracyRole, "source": sourceRole,
	}
)

func getWiFiRole(name string) role { return wifiRoles[strings.ToLower(name)] }
func getCellRole(name string) role { return cellRoles[strings.ToLower(name)] }

func getPositionRole(name string) role {
	if Latitude.IsHemisphereName(name) || Longitude.IsHemisphereName(name) {
		return hemisphereRole
	}
	return positionRoles[strings.ToLower(name)]
}
