"""Jobs from files to files, free of Nipype. Each pipeline has a folder."""
