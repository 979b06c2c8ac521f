package table

import "testing"

func TestParseFloatIDRecoversExactIntegersAndRejectsRoundedOnes(t *testing.T) {
	for text, expected := range map[string]string{
		"1234.0": "1234", "-77.0": "-77", "0.0": "0", "9007199254740991.0": "9007199254740991", "1.234567E7": "12345670", "1.234E+3": "1234",
		"01.0": "01.0", "1.2.0": "1.2.0", "8e12": "8e12", "+4917": "+4917", "1.25e+1": "1.25e+1", "2.5": "2.5", "-1": "-1", "-.0": "-.0",
		"1.8E+18": "", "1,84467E+18": "", "2E+11": "", "7.310442981e+18": "", "7.3104429811234560E18": "", "9007199254740992.0": "",
		"-1.2e+99999999999999999999": "",
	} {
		if actual, err := ParseFloatID(text); (err != nil) != (expected == "") || err == nil && actual != expected {
			t.Errorf("%s: got %s, %v", text, actual, err)
		}
	}
}
