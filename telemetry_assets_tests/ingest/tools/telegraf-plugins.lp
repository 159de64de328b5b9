nvidia_smi,host=n1,index=0,name=NVIDIA\ L4,pstate=P0,uuid=GPU-a0 driver_version="550.1, x=1",power_draw=50.5,memory_used=2i,utilization_gpu=90i 1767225600000000000
cpu,cpu=cpu-total,host=n1 usage_user=30,usage_system=5,usage_idle=60,usage_iowait=5 1767225600000000000
net,host=n1,interface=eth0 bytes_recv=0u 1767225600000000000
powerstat_package,host=n1,package_id=0 current_power_consumption_watts=35,thermal_design_power_watts=160 1767225600000000000
powerstat_package,host=n1,package_id=1 current_power_consumption_watts=35,thermal_design_power_watts=160 1767225600000000000
ipmi_sensor,host=n1,name=pwr_consumption,unit=watts status=1i,value=200 1767225600000000000
nvidia_smi,host=n1,index=0,name=NVIDIA\ L4,pstate=P1,uuid=GPU-a0 driver_version="550.1, x=1",power_draw=50.5,memory_used=2i,utilization_gpu=90i 1767225610000000000
cpu,cpu=cpu-total,host=n1 usage_user=30,usage_system=5,usage_idle=60,usage_iowait=5 1767225610000000000
net,host=n1,interface=eth0 bytes_recv=1000u 1767225610000000000
powerstat_package,host=n1,package_id=0 current_power_consumption_watts=35,thermal_design_power_watts=160 1767225610000000000
powerstat_package,host=n1,package_id=1 current_power_consumption_watts=35,thermal_design_power_watts=160 1767225610000000000
ipmi_sensor,host=n1,name=pwr_consumption,unit=watts status=1i,value=200 1767225610000000000
nvidia_smi,host=n1,index=0,name=NVIDIA\ L4,pstate=P2,uuid=GPU-a0 driver_version="550.1, x=1",power_draw=50.5,memory_used=2i,utilization_gpu=90i 1767225620000000000
cpu,cpu=cpu-total,host=n1 usage_user=30,usage_system=5,usage_idle=60,usage_iowait=5 1767225620000000000
net,host=n1,interface=eth0 bytes_recv=2000u 1767225620000000000
powerstat_package,host=n1,package_id=0 current_power_consumption_watts=35,thermal_design_power_watts=160 1767225620000000000
powerstat_package,host=n1,package_id=1 current_power_consumption_watts=35,thermal_design_power_watts=160 1767225620000000000
ipmi_sensor,host=n1,name=pwr_consumption,unit=watts status=1i,value=200 1767225620000000000
nvidia_smi,host=n1,index=0,name=NVIDIA\ L4,pstate=P3,uuid=GPU-a0 driver_version="550.1, x=1",power_draw=50.5,memory_used=2i,utilization_gpu=90i 1767225630000000000
cpu,cpu=cpu-total,host=n1 usage_user=30,usage_system=5,usage_idle=60,usage_iowait=5 1767225630000000000
net,host=n1,interface=eth0 bytes_recv=3000u 1767225630000000000
powerstat_package,host=n1,package_id=0 current_power_consumption_watts=35,thermal_design_power_watts=160 1767225630000000000
powerstat_package,host=n1,package_id=1 current_power_consumption_watts=35,thermal_design_power_watts=160 1767225630000000000
ipmi_sensor,host=n1,name=pwr_consumption,unit=watts status=1i,value=200 1767225630000000000
